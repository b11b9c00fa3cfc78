"""Forecasts and alarms for a dam's instruments. Start with `load_site` and `read`; docs/python.md has examples.

Every command imports this module, so it loads its names from `damstream.library` only when they are first used.
"""

__all__ = ["Dataset", "FittedModel", "InputError", "InputWarning", "ReplayResults", "load_site", "read", "to_pandas"]

TYPE_CHECKING = False  # type checkers know the name, and `typing` is slow to import

if TYPE_CHECKING:
    from damstream.library import (
        Dataset,
        FittedModel,
        InputError,
        InputWarning,
        ReplayResults,
        load_site,
        read,
        to_pandas,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from damstream import library

        return getattr(library, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
