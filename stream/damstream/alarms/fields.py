"""Records declared as classes, so that one declaration serves numpy, Numba and the type checker."""

import struct
from functools import cache
from typing import Annotated, Generic, TypeVar, get_args, get_type_hints

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Rows = NDArray[np.void]

Int8 = Annotated[int, "i1"]
UInt8 = Annotated[int, "u1"]
UInt16 = Annotated[int, "u2"]
UInt32 = Annotated[int, "u4"]
Float32 = Annotated[float, "f4"]
Time = int  # see `damstream.clock`


class Fields(Struct, gc=False):
    """The fields of a numpy record. A compiled function is given the record itself, and changes it in place."""


F = TypeVar("F", bound=Fields)
_CODES = {"int8": "b", "int64": "q", "float64": "d", "uint16": "H", "bool": "?"}


@cache
def dtype_of(fields: type[Fields]) -> np.dtype:
    """
    >>> class Count(Fields):
    ...     level: Int8
    ...     since: Time
    >>> dtype_of(Count).descr
    [('level', '|i1'), ('since', '<i8')]
    """
    hints = get_type_hints(fields, include_extras=True)
    kinds = {name: (get_args(hint) or [hint])[-1] for name, hint in hints.items()}
    nested = {name: dtype_of(kind) for name, kind in kinds.items() if isinstance(kind, type(Fields))}
    return np.dtype(list((kinds | nested).items()))


class Slot(Generic[F]):
    """One record that a compiled loop fills, and that Python then reads."""

    def __init__(self, fields: type[F]) -> None:
        self.rows, self._fields, dtype = np.zeros(1, dtype_of(fields)), fields, dtype_of(fields)
        # Several times as quick as numpy's `item`, which counts in a storm of alarms.
        self._unpack = struct.Struct(
            "=" + "".join(_CODES[dtype[name].name] for name in fields.__struct_fields__)
        ).unpack
        self._bytes = self.rows.view(np.uint8).data

    def read(self) -> F:
        return self._fields(*self._unpack(self._bytes))
