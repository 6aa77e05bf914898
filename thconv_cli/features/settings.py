"""Kaldi's option files, such as mfcc.conf, read into dataclasses whose fields are named after the options."""

import re
from collections.abc import Collection, Mapping
from dataclasses import field, fields
from math import isfinite
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..errors import Option, ThconvError, for_shell
from ..formats.folders import OutsidePath, as_typed, outside_fault
from ..formats.names import Filename
from ..formats.text import did_you_mean, numbered_lines
from ..formats.tokens import open_reader

_Options = TypeVar("_Options")

_TRUTH = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a finite number"}


class Setting(NamedTuple):
    text: str
    place: str
    config: Filename | None = None

    def value(self, kind: type) -> Any:
        try:
            value = _TRUTH[self.text.lower()] if kind is bool else kind(self.text)
            if kind is not float or isfinite(value):
                return value
        except (KeyError, ValueError):
            pass
        raise self.fault(f"expected {_WANTED[kind]}, found '{self.text}'")

    def between(self, least: int, most: int) -> int:
        if not least <= (value := self.value(int)) <= most:
            raise self.fault(f"expected a whole number from {least} to {most}, found {value}")
        return value

    def fault(self, problem: str) -> ThconvError:
        if isinstance(self.config, OutsidePath):
            return outside_fault(self.config)
        return ThconvError(problem, (self.place,))


Settings: TypeAlias = Mapping[str, Setting]  # by the name of the field


def option(default: Any, help: str = "") -> Any:
    """A field that is also an option of a command. Its type is that of its default."""
    return field(default=default, metadata={"help": help})


def spelt(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_settings(rxfilename: Filename) -> dict[str, Setting]:
    """A line may hold several options, as in splice_opts and cmvn_opts. Of two alike the later wins."""
    settings, config = {}, as_typed(rxfilename)
    with open_reader(config) as reader:
        for number, line in numbered_lines(reader):
            for word in re.split(r"\s+(?=--)", line):
                if not (found := re.fullmatch(r"--([\w.-]+)\s*(?:=\s*(['\"]?)(.*)\2)?", word)):
                    raise reader.error(f"expected --name=value, found '{word[:60]}'", number)
                name = found[1].lower().replace("-", "_")
                settings[name] = Setting(
                    found[3] or "", f"{reader.name}, line {number}, {spelt(name)}", config
                )
    return settings


def check_names(settings: Settings, known: Collection[str]) -> None:
    for name, setting in settings.items():
        if name not in known:
            raise setting.fault(f"there is no such option{did_you_mean(spelt(name), map(spelt, known))}")


def from_settings(
    kind: type[_Options], settings: Settings, ignored: Collection[str] = (), **given: Any
) -> _Options:
    """Options of this kind, with the values `given` in place of those of the settings."""
    types = {one.name: type(one.default) for one in fields(kind)}  # type: ignore[arg-type]
    check_names(settings, [*types, *ignored])
    values = {name: setting.value(types[name]) for name, setting in settings.items() if name in types}
    try:
        return kind(**values | given)
    except ThconvError as error:
        if error.kind in given or not settings:
            raise
        blamed = settings.get(error.kind, next(iter(settings.values())))
        place = blamed.place.rpartition(", --" if error.kind in settings else ", line ")[0]
        raise blamed._replace(place=place).fault(for_shell(error)) from None


def require(options: object, name: str, holds: object, rule: str) -> None:
    """The fault's `kind` is the option's name."""
    if not holds:
        raise ThconvError(f"{Option(name)} is {getattr(options, name)}, but must be {rule}", kind=name)
