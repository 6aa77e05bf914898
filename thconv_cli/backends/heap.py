"""Keeps one utterance's or block's freed arrays for the next."""

import numpy as np


def keep_freed_arrays(megabytes: int) -> None:
    """glibc returns free memory to the system once it has twice the largest array that it has seen freed.

    Each block would then fault its pages in anew, for 7% of its time. So show it an array of this size,
    which must be under 32 MiB to count. No page is touched.
    """
    np.empty(megabytes << 20, np.uint8)
