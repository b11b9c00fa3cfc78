"""How stored records and documents are matched, field by field, to the types that the code has now."""

from collections.abc import Iterator
from functools import cache

import msgspec
import numpy as np
from numpy.typing import NDArray

Records = NDArray[np.void]  # a structured array


def opaque(records: Records) -> Records:
    """A view of each record as plain bytes, which numpy copies much faster than records with fields."""
    return records.view(f"V{records.itemsize}")


def lost_fields(stored: np.dtype, wanted: np.dtype, path: str = "") -> Iterator[str]:
    """The stored fields that `wanted` lacks, or has too narrow for every value."""
    if stored.shape != wanted.shape:
        yield path
    elif stored.base.names and wanted.base.names:
        for name in stored.base.names:
            inner = f"{path}.{name}".removeprefix(".")
            if name in wanted.base.names:
                yield from lost_fields(stored.base[name], wanted.base[name], inner)
            else:
                yield inner
    elif not _holds(wanted.base, stored.base):
        yield path


def _holds(wanted: np.dtype, stored: np.dtype) -> bool:
    # numpy calls int64 to float64 safe, but it would round a time.
    rounds = stored.kind in "iu" and wanted.kind == "f" and wanted.itemsize <= stored.itemsize
    return np.can_cast(stored, wanted, "safe") and not rounds


def copy_fields(source: Records, target: Records) -> None:
    """Copy the fields that both have, by name, at any depth."""
    for name in target.dtype.names or ():
        if name not in (source.dtype.names or ()):
            continue
        if target[name].dtype.names:
            copy_fields(source[name], target[name])
        else:
            target[name] = source[name]


@cache
def _attributes(struct: type[msgspec.Struct]) -> dict[str, str]:
    """By their keys in JSON."""
    return {field.encode_name: field.name for field in msgspec.structs.fields(struct)}


def lost_keys(stored: object, decoded: object) -> Iterator[str]:
    """The keys of plain JSON that msgspec passed over in making `decoded` of it."""
    if isinstance(decoded, msgspec.Struct) and isinstance(stored, dict):
        names = _attributes(type(decoded))
        for key, value in stored.items():
            if key in names:
                yield from lost_keys(value, getattr(decoded, names[key]))
            elif key != decoded.__struct_config__.tag_field:
                yield key
    elif isinstance(decoded, dict) and isinstance(stored, dict):
        yield from lost_keys(list(stored.values()), list(decoded.values()))
    elif isinstance(decoded, list | tuple) and isinstance(stored, list):
        for pair in zip(stored, decoded, strict=False):
            yield from lost_keys(*pair)
