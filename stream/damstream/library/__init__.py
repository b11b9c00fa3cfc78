"""What `import damstream` gives: the work of the `predict` and `replay` commands, with data frames in and out."""

from damstream.errors import InputError
from damstream.library.dataset import Dataset, ReplayResults, read
from damstream.library.frames import to_pandas
from damstream.library.inputs import InputWarning
from damstream.library.model import FittedModel
from damstream.site.file import load_site

__all__ = ["Dataset", "FittedModel", "InputError", "InputWarning", "ReplayResults", "load_site", "read", "to_pandas"]
