"""The child process that refreshes models. It reads a job a line, and answers each with a header and bytes."""

import os
import queue
import signal
import struct
import sys
import threading
import traceback

import msgspec

from damstream.errors import InputError
from damstream.state import BULK, REWRITES, DamagedState
from damstream.store import Store, StoreError, open_store

HEADER = struct.Struct("<?Q")  # whether it worked, and the size of what follows: a model version, or why not


class Job(msgspec.Struct):
    store: str
    prefix: str
    site: str


def read_site(store: Store, site: str) -> dict[str, bytes]:
    """A site's entries as of one commit.

    They are read in parts if possible: one reply for a large dam would hold every commit up, and double its memory in
    Redis.
    """
    from damstream.engine import Engine

    early = dict(store.entries(site))
    pages = {key: early.pop(key) for key in list(early) if key.startswith(BULK)}
    late = store.snapshot(site, Engine.restore(early.items(), name=site).pages([]))  # which names the journals
    return pages | late if late.get(REWRITES) == early.get(REWRITES) else store.snapshot(site)


def _refresh(job: Job) -> bytes:
    from damstream.engine import Engine
    from damstream.refresh import refresh

    with open_store(job.store, job.prefix) as store:
        engine = Engine.restore(read_site(store, job.site).items(), name=job.site)
    return refresh(engine)


def _listen(jobs: queue.SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        jobs.put(line)
    os._exit(0)  # the host has gone, however it ended


def main() -> None:
    # It keeps its host's priority: at a lower one, any busy process on the machine would starve it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the host
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not spoil an answer
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    while True:
        try:
            ok, result = True, _refresh(msgspec.json.decode(jobs.get(), type=Job))
        except (InputError, StoreError, DamagedState) as error:
            ok, result = False, str(error).encode()
        except Exception as error:
            traceback.print_exc()
            ok, result = False, f"{type(error).__name__}: {error}".encode()
        answers.write(HEADER.pack(ok, len(result)) + result)
        answers.flush()


if __name__ == "__main__":
    main()
