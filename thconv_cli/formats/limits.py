"""How large an input may be. Each limit is far above real use, and is checked before memory is taken.

docs/formats.md lists them.
"""

from ..errors import ThconvError

MAX_TOKEN_BYTES = 4096  # a token, a number, or the key of a table entry
MAX_LINE_BYTES = 2**24  # a line of a config or an scp file
MAX_TEXT_BYTES = 2**31 - 1  # a matrix or a list in text form
MAX_ELEMENTS = 2**31 - 1  # of a matrix, vector or list, whether we read it or lay it out ourselves

MAX_DIM = 2**24  # columns of a model's input or output
MAX_MAP_ENTRIES = 2**22  # offsets times output heights: the length of all height maps together
MAX_PARAMS = 2**30
MAX_ROWS = 2**26  # of an index list or a grid

MAX_THREADS = 1024


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ThconvError(f"{what} is too large: {size}, and the limit is {limit}")
