FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
# uv knows where torch's CPU build is; the default build would add 3 GB of CUDA. Set this only to use a mirror of it.
ARG TORCH_INDEX=
ENV VIRTUAL_ENV=/opt/damstream UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
RUN pip install --no-cache-dir uv==0.14.0 && uv venv $VIRTUAL_ENV
COPY constraints.txt ./
RUN if [ -n "$TORCH_INDEX" ]; then uv pip install -c constraints.txt --default-index "$TORCH_INDEX" torch; \
    else uv pip install -c constraints.txt --torch-backend cpu torch; fi
COPY pyproject.toml README.md ./
COPY models models
COPY stream stream
RUN uv pip install -c constraints.txt .

FROM base
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home damstream \
    && install -d -o damstream /var/lib/damstream /var/cache/damstream /demo
COPY --from=build /opt/damstream /opt/damstream
ENV PATH=/opt/damstream/bin:$PATH NUMBA_CACHE_DIR=/var/cache/damstream HOME=/tmp
USER 10001
WORKDIR /var/lib/damstream
EXPOSE 8080
CMD ["damstream", "--help"]
