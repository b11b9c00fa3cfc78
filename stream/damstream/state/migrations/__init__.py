"""The steps that bring stored state up to the present format, one module a format.

`State.restore` runs the steps that are due, in order, for hosts and readers alike. The site's owner writes the result
back with its next commit, all at once. From then on an older release refuses the site.

A field added to a table's record, or with a default to a document, needs no step. Anything else does: add
`format_N.py` with a function `migrate(state)`, and list it here. A step spells out the names and types that it needs,
and imports none, because the rest of the code moves on. It has these methods of `State`:

- tables: `stored_rows`, `table`, `wide_table`, `copy_table`, `drop_table`;
- documents: `keys`, `get` (as `dict` or `list`), `put`, `delete`;
- blobs, such as the model version: `get_blob`, `set_blob`.

A reader holds only some of a window's pages, so a step must not work anything else out from a window.
"""

from damstream.state.migrations import format_2

STEPS = {2: format_2.migrate}  # by the format that each leads to
