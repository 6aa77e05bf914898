"""How much memory this process can have."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from ..errors import ThconvError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_fits_in_memory(what: str, num_bytes: int) -> None:
    """Past the limit of the machine or of a container, the system would kill the process with no message."""
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is none, or it reads "max"
            limits.append(int(Path(path).read_bytes()))
    if num_bytes > (limit := min(limit for limit in limits if limit > 0)):
        raise ThconvError(
            f"{what} need {num_bytes / 1e9:.1f} GB of memory, but there are only {limit / 1e9:.1f} GB"
        )
