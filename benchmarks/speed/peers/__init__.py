"""The scoring job in Quix Streams, Bytewax and stock Faust. Each runs in an environment of its own."""
