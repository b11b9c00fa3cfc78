"""From files and messages to readings.

`files` and `messages` each turn their input into raw columns. `times`, `values` and `wiring` hold the rules for both.
"""
