"""What must be known before a command's module, and NumPy with it, is imported: --config and the threads."""

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ...formats.claims import declare_input
from ...formats.limits import MAX_THREADS
from ...formats.names import parse_input
from ...formats.source import Source
from ...formats.streams import open_input
from ...formats.text import numbered_lines

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Setting(NamedTuple):
    """A line of a --config file."""

    argument: str  # as it would stand on the command line
    place: str


def normalize(name: str) -> str:
    """Kaldi's option names ignore case, and take `_` for `-`."""
    return name.lower().replace("_", "-")


def read_settings(args: list[str]) -> list[Setting]:
    """The lines of every --config file that `args` name, in order."""
    settings = []
    for rxfilename in filter(None, _values_of("--config", args)):
        name = parse_input(rxfilename)
        declare_input(name)
        with open_input(rxfilename) as stream:
            for number, line in numbered_lines(Source(stream, name.shown)):
                settings.append(Setting(_as_argument(line), f"{name.shown}, line {number}"))
    return settings


def set_blas_threads(args: list[str]) -> None:
    """Give NumPy's BLAS the --num-threads of `args`. It reads the environment once, as it loads."""
    *_, count = "1", *_values_of("--num-threads", args)
    usable = count.isdecimal() and len(count) < 10 and 1 <= int(count) <= MAX_THREADS
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(_BLAS_VARIABLES, count if usable else "1"))


def _as_argument(line: str) -> str:
    """Without the spaces and quotes that a shell would have taken off."""
    name, equals, value = (part.strip() for part in line.partition("="))
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return name + equals + (value[1:-1] if quoted else value)


def _values_of(option: str, args: list[str]) -> Iterator[str]:
    for argument, following in zip(args, [*args[1:], ""], strict=False):
        if argument == "--":
            return
        name, equals, value = argument.partition("=")
        if normalize(name) == option:
            yield value if equals else following
