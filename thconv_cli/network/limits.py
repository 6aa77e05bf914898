"""Sizes past which a network or an option is refused before any work. docs/networks.md lists them."""

MAX_CONTEXT = 1 << 20  # frames: of a time offset, the whole context, extra context or padding
MAX_MODULUS = 10_000  # the least common multiple of all periods that times are rounded to
