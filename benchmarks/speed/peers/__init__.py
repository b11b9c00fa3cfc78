"""The scoring job in Quix Streams, Bytewax and stock Faust, each in an environment of its own; and in no engine."""
