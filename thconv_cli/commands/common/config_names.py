"""The files that a line of a --config file may name.

A config may have come with a download. So it names no command and no output, and only inputs that lie in
its own folder. The parts of a model may lie elsewhere, since they are read whole and are never quoted.
"""

import os
from pathlib import Path

from ...errors import ThconvError, located
from ...formats.folders import home_of, is_inside, member, named_file
from ...formats.names import parse_input
from ...formats.ranges import split_range
from ...formats.tables.script import script_lines
from ...formats.tables.specifiers import is_specifier, parse_rspecifier
from ...formats.tokens import open_reader
from .config_files import Setting


def check_output(setting: Setting) -> None:
    if setting.value:
        raise _refusal(setting, "an output", "unsafe")


def check_input(setting: Setting) -> None:
    """Refuse a command, a stream, or a file outside the config's folder, also in the lines of an scp."""
    if not (text := setting.value):
        return
    table = parse_rspecifier(text) if is_specifier(text) else None
    names = [table.filename, *[text] * os.path.lexists(text)] if table else [text]
    _check_names(setting, names)
    if table and table.form == "scp":
        with open_reader(table.filename) as reader:
            _check_names(setting, [line.target for line in script_lines(reader)])


def check_part(setting: Setting) -> None:
    """Refuse a command or a stream, for a part that one of Kaldi's programs may come to read."""
    if setting.value and parse_input(setting.value).kind != "file":
        raise _refusal(setting, "a command or a stream", "unsafe")


def part_named(setting: Setting) -> Path | None:
    with located(setting.place):
        return named_file(setting.value, home_of(setting.config), moved=False) if setting.value else None


def _check_names(setting: Setting, texts: list[str]) -> None:
    names = {parse_input(name)[:2] for text in texts for name in (text, split_range(text)[0])}
    if any(kind != "file" for kind, _ in names):
        raise _refusal(setting, "a command or a stream", "unsafe")
    home = home_of(setting.config)
    if not all(is_inside(path, home) for _, path in names):
        raise _refusal(setting, f"a file outside {os.path.abspath(home) if home else 'a folder'}", "outside")
    for _, path in names:
        if os.path.exists(path) and not os.path.isdir(path):
            member(Path(path), home)


def _refusal(setting: Setting, what: str, kind: str) -> ThconvError:
    return ThconvError(
        f"{setting.name} leads to {what}, which a config file may not name",
        (setting.place,),
        "if you mean it, move the option to the command line",
        kind,
    )
