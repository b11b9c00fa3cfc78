"""Many short texts in one buffer. A Python object for each forecast would cost more than making the forecast."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from dammodels.compiled import compiled

Bytes = NDArray[np.uint8]


class Texts(NamedTuple):
    """Text `n` is `data[bounds[n]:bounds[n + 1]]`."""

    data: Bytes
    bounds: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Texts":
        return cls(np.frombuffer(b"".join(texts), np.uint8), np.array([0, *accumulate(map(len, texts))], np.int64))

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.float64]) -> "Texts":
        """Each as in JSON, with a comma after it: the shortest text that reads back exactly, or null."""
        data = np.frombuffer(orjson.dumps(np.append(numbers, 0.0), option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
        return cls(data, _after_commas(data, numbers.size))

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def part(self, start: int, end: int) -> "Texts":
        return Texts(self.data, self.bounds[start : end + 1])

    def tolist(self) -> list[bytes]:
        data = self.data[self.bounds[0] : self.bounds[-1]].tobytes()
        return [data[start:end] for start, end in pairwise((self.bounds - self.bounds[0]).tolist())]


@compiled()
def _after_commas(data: Bytes, count: int) -> NDArray[np.int64]:
    bounds, found = np.ones(count + 2, np.int64), np.uint64(1)
    for at in range(len(data)):
        bounds[found] = at + 1  # a write at every byte is quicker than a branch that cannot be foreseen
        found += np.uint64(data[at] == ord(","))
    return bounds[: count + 1]


def _put(typing: Any, out: Any, at: Any, data: Any, start: Any, end: Any) -> Any:
    """For compiled loops: copy `data[start:end]` to `out` at `at`, which must have room, and give the place after it.

    It is C's memcpy. Numba's own copy of a slice takes several times as long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, at, data, start, end = arguments
        target = builder.gep(context.make_array(signature.args[0])(context, builder, out).data, [at])
        source = builder.gep(context.make_array(signature.args[2])(context, builder, data).data, [start])
        cgutils.raw_memcpy(builder, target, source, builder.sub(end, start), 1)
        return builder.add(at, builder.sub(end, start))

    return types.intp(out, types.intp, data, types.intp, types.intp), generate


put: Any = intrinsic(_put)
