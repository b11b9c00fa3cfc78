"""Writing files: whole or not at all, and CSV that is safe to open in a spreadsheet."""
