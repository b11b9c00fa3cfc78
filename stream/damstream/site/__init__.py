"""Reading and drafting a site file. The result is a `damstream.types.site.Site`."""
