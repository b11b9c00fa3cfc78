"""The types that every part shares: a site, its readings, the commands that it takes and the records that it gives."""
