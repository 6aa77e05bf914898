"""Sizes past which a network or an option is refused before any work. docs/networks.md lists them."""

MAX_CONTEXT = 1 << 20  # frames: of a time offset, the whole context, extra context or padding
MAX_MODULUS = 10_000  # the least common multiple of all periods that times are rounded to
MAX_HISTORY = 1 << 28  # values: the columns of a node times the frames that a reader of it spans
MAX_X = 1000  # of the index x: each value makes a copy of the nodes that are read at it
