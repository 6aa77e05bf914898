"""thconv install-stand-ins"""

import shlex
from pathlib import Path

import click

from .common.logs import log
from .common.options import command
from .stand_ins.scripts import install


@command(example="thconv install-stand-ins ~/thconv-kaldi")
@click.argument("folder", type=click.Path(path_type=Path))
def main(folder: Path) -> None:
    """Write stand-ins for Kaldi's programs that run networks into FOLDER.

    With that folder first on PATH, recipes compute, decode and align through this thconv.
    """
    install(folder)
    log.info(f"End the recipe's path.sh with: export PATH={shlex.quote(str(folder.absolute()))}:$PATH")
