"""The files that stand on PATH under Kaldi's names: writing them, and telling them from the real programs."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from ...errors import ThconvError
from ...formats.streams import open_output
from .programs import PROGRAMS

_MARK = "#!/bin/sh\n# Stands in for Kaldi's "


def is_stand_in(path: str | Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(_MARK)) == _MARK.encode()
    return False


def install(folder: Path) -> None:
    """Write a script for each program, which runs this very thconv. No other file is replaced."""
    for path in (folder / name for name in PROGRAMS):
        if os.path.lexists(path) and not is_stand_in(path):
            raise ThconvError(f"{path} exists and is not a stand-in: choose a folder of their own")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ThconvError(f"cannot make the folder {folder}: {error.strerror}") from None
    this = shlex.join([sys.executable, "-P", "-m", "thconv_cli"])
    for name in PROGRAMS:
        if (path := folder / name).is_symlink():
            path.unlink()  # or the checkout that it leads to would be changed
        line = f'[ -z "$THCONV" ] || exec "$THCONV" {name} "$@"; exec {this} {name} "$@"'
        with open_output(path) as output:
            output.write(os.fsencode(f"{_MARK}{name} when this folder comes first on PATH.\n{line}\n"))
        path.chmod(0o755)
