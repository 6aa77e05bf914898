"""The files of --config. They are read before NumPy is imported, since they may set its threads."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...formats.claims import declare_input
from ...formats.folders import OutsidePath, as_typed, outside_fault
from ...formats.names import Filename, parse_input
from ...formats.source import Source
from ...formats.streams import open_input
from ...formats.text import numbered_lines


class Setting(NamedTuple):
    """A line of a --config file."""

    argument: str  # as it would stand on the command line
    place: str
    config: Filename

    @property
    def name(self) -> str:
        return normalize(self.argument.partition("=")[0])

    @property
    def value(self) -> str:
        return self.argument.partition("=")[2]


def normalize(name: str) -> str:
    """Kaldi's option names ignore case, and take `_` for `-`."""
    return name.lower().replace("_", "-")


def read_settings(args: list[str]) -> list[Setting]:
    """The lines of every --config file that `args` name, in order."""
    settings = []
    for rxfilename in filter(None, values_of("--config", args)):
        name, config = parse_input(rxfilename), as_typed(rxfilename)
        declare_input(name)
        with open_input(config) as stream:
            for number, line in numbered_lines(Source(stream, name.shown)):
                if isinstance(config, OutsidePath) and not re.match(r"--\w", line):
                    raise outside_fault(config)
                settings.append(Setting(_as_argument(line), f"{name.shown}, line {number}", config))
    return settings


def _as_argument(line: str) -> str:
    """Without the spaces and quotes that a shell would have taken off."""
    name, equals, value = (part.strip() for part in line.partition("="))
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return name + equals + (value[1:-1] if quoted else value)


def values_of(option: str, args: list[str]) -> Iterator[str]:
    for argument, following in zip(args, [*args[1:], ""], strict=False):
        if argument == "--":
            return
        name, equals, value = argument.partition("=")
        if normalize(name) == option:
            yield value if equals else following
