"""The formulas of a site file: their language, and which readings they are worked out from."""
