"""From files and messages to readings.

`files` and `messages` each turn their input into columns of raw readings. Both then use the same rules: `timestamps`
and `values` parse the cells, `instants` applies time zones, and `channel_map` finds each reading's channel, calibrates
it and rejects what is wrong.
"""
