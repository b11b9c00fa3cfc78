"""Getting the readings out. A source from `sources` gives the rows of a `selection`, as the frames of `table`.

The engine is imported only where there is no archive, since that takes longer than exporting a point's whole record.
"""
