"""Arrays and records as polars frames, and frames to and from pandas.

polars' own conversions of pandas frames need pyarrow, which pandas does not bring, so these go column by column.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args, get_origin

import msgspec
import numpy as np
import polars as pl

from damstream.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_TIME_FIELDS = {"time", "issued", "since", "shelved_until"}
_NUMBERS = {float: pl.Float64(), int: pl.Int64(), bool: pl.Boolean()}
_MOST_BUFFERED = 2**24  # bytes of JSON, which takes three times the memory of a frame
_encode_lines = msgspec.json.Encoder().encode_lines


class FrameBuilder:
    """Gathers records of one type into a frame with the columns of their CSV file. What is not known is null."""

    def __init__(self, kind: type[msgspec.Struct]) -> None:
        fields = [field for field in msgspec.structs.fields(kind) if field.name != "schema"]
        self._schema = {field.name: _dtype(field.type) for field in fields}
        self._json, self._frames = bytearray(), [pl.DataFrame(schema=self._schema)]

    def add(self, records: Sequence[msgspec.Struct]) -> "FrameBuilder":
        self._json += _encode_lines(records)
        if len(self._json) > _MOST_BUFFERED:
            self._flush()
        return self

    def frame(self) -> pl.DataFrame:
        self._flush()
        return pl.concat(self._frames).with_columns(
            pl.col(_TIME_FIELDS & set(self._schema)).str.to_datetime("%+", time_unit="us", time_zone="UTC"),
            pl.col(pl.List(pl.String)).list.join(" "),
        )

    def _flush(self) -> None:
        if self._json:
            self._frames.append(pl.read_ndjson(bytes(self._json), schema=self._schema))
            self._json.clear()


def _dtype(hint: object) -> pl.DataType:
    if get_origin(hint) is tuple:
        return pl.List(pl.String)
    return next((dtype for kind, dtype in _NUMBERS.items() if kind in (hint, *get_args(hint))), pl.String())


def from_pandas(frame: "pd.DataFrame", name: str) -> pl.DataFrame:
    """The index becomes columns, unless it only numbers the rows or repeats a column. NaN is an empty cell."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [
        ("index" if level.name is None else str(level.name), level)
        for level in levels
        if level.name not in list(frame.columns) and (level.name is not None or level.dtype.kind not in "iu")
    ]
    columns += [(str(label), column) for label, column in frame.items()]
    if repeated := [label for label, count in Counter(label for label, _ in columns).items() if count > 1]:
        raise InputError(f"{name} has more than one column named {repeated[0]!r}; drop or rename the others")
    return pl.DataFrame({label: _column(column) for label, column in columns})


def _column(column: "pd.Series | pd.Index") -> pl.Series:
    import pandas as pd

    if column.dtype.kind == "M":
        stamps = pd.DatetimeIndex(column)
        series = pl.Series(stamps.to_numpy("datetime64[us]"))  # in UTC, if they have a zone
        return series if stamps.tz is None else series.dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    # As text, since numbers may stand beside words such as "dry".
    return pl.Series(column.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String)


def to_pandas(frame: pl.DataFrame) -> "pd.DataFrame":
    """A result as a pandas frame. Unlike `frame.to_pandas()`, it does not need pyarrow."""
    import pandas as pd

    result = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            result[name] = result[name].dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return result
