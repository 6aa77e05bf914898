"""How large an input may be. Each limit is far above real use, and is checked before memory is taken."""

from ..errors import ThconvError

MAX_TOKEN_BYTES = 4096  # a token, a number, or the key of a table entry
MAX_LINE_BYTES = 1 << 24  # a line of a config, an index list or an scp file
MAX_TEXT_BYTES = (1 << 31) - 1  # a matrix or list in text form, from bracket to bracket
MAX_ELEMENTS = (1 << 31) - 1  # the numbers in a matrix, vector or list
MAX_THREADS = 1024


def check_limit(what: str, size: int, limit: int) -> None:
    """Refuse `size` if it is past `limit`. `what` is the subject of the message."""
    if size > limit:
        raise ThconvError(f"{what} is {size}, but the limit is {limit}")
