"""A folder is data: what it holds may name files, but no command, and may show no file from outside it.

Links and paths that lead out of a folder are followed, since download caches and Kaldi's recipes are full of
them. But such a file becomes an `OutsidePath`, and no message quotes what is read from one.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath, PurePosixPath

from ..errors import ThconvError
from .names import Filename, parse_input

_SUBFOLDERS = ("conf", "ivector_extractor")  # those of Kaldi's online layout


class _Member(PosixPath):
    """A file whose place has been checked against the folder that names it."""


class OutsidePath(_Member):
    """A file that a folder names or links to, but does not hold."""


@contextmanager
def unquoted(file: Filename | None) -> Iterator[None]:
    """Let no fault in the block tell what the file holds, if it is an `OutsidePath`."""
    try:
        yield
    except ThconvError:
        if not isinstance(file, OutsidePath):
            raise
        raise outside_fault(file) from None


def outside_fault(file: Path) -> ThconvError:
    return ThconvError(
        f"{file} is damaged or of the wrong kind, and is not quoted because it lies outside its folder",
        advice=f"if {os.path.realpath(file)} belongs to the model, copy it into the folder to see the fault",
        kind="unsafe",
    )


def is_inside(path: Filename, folder: Path | None) -> bool:
    return folder is not None and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def home_of(config: Filename) -> Path | None:
    """The folder that a config belongs to: its own, or the one above `conf`. A stream belongs to none."""
    name = parse_input(config)
    if name.kind != "file" or name.target.startswith(("/dev/fd/", "/dev/stdin", "/proc/")):
        return None
    folder = Path(name.target).parent
    return parent_of(folder) if Path(os.path.abspath(folder)).name == "conf" else folder


def parent_of(folder: Path) -> Path:
    """By its name, so that a link to a folder has the parent that the user sees."""
    return Path(os.path.normpath(folder / ".."))


def as_typed(config: Filename) -> Filename:
    """A config that the user names. It keeps Kaldi's forms, but may be a link that a download has placed."""
    home = None if isinstance(config, _Member) else home_of(config)
    if home and os.path.lexists(config) and not is_inside(config, home):
        return member(Path(config), home)
    return config


def is_present(path: Path) -> bool:
    """Whether there is such a file or folder. A link to nothing is a fault, and not an absent part."""
    for step in (path, *path.parents):
        if os.path.exists(step):
            return step is path
        if os.path.islink(step):
            raise ThconvError(
                f"{step} is a symbolic link to {os.readlink(step)}, which is not there",
                advice="put the file itself in its place, as `cp -rL` does when it copies a folder",
            )
    return False


def member(path: Path, folder: Path | None) -> Path:
    """A file that the folder holds or names, ready to be opened: as a Path, it is never a command."""
    if not is_present(path):
        raise ThconvError(f"{path} is not there", kind="absent")
    if not os.path.isfile(path):
        raise ThconvError(
            f"{path} is {'a folder' if os.path.isdir(path) else 'a pipe or a device'}, not a file",
            kind="unsafe",
        )
    return _Member(path) if is_inside(path, folder) else OutsidePath(path)


def named_file(text: str, folder: Path | None, *, moved: bool) -> Path:
    """The file that a config of the folder names by a path, which is stale if the folder has been copied.

    If the folder is taken to have `moved`, its own copy of the file comes before the path as it stands.
    """
    steps = PurePosixPath(text).parts[text.startswith("/") :]
    own = []
    if folder and steps:
        own = [folder.joinpath(*steps[start:]) for start in range(len(steps) - 1)]
        is_lost = len(steps) > 1 and steps[-2] in _SUBFOLDERS and os.path.isdir(folder / steps[-2])
        own += [] if is_lost else [folder / steps[-1]]
    for path in [*own, Path(text)] if moved else [Path(text), *own]:
        if os.path.lexists(path):
            return member(path, folder)
    raise ThconvError(
        f"there is no file {text}{f', nor a copy of it in {folder}' * bool(own)}", kind="absent"
    )
