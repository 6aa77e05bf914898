"""The `thconv` program: finds the subcommand, and turns every way of ending into an exit status."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

import click

from .. import __version__
from ..errors import ThconvError
from ..formats.claims import exclusive_files
from ..formats.replacing import all_or_nothing
from ..formats.text import did_you_mean
from .common.config_files import normalize, read_settings
from .common.logs import log, logging_as
from .common.process import tune_process, unwinding_on_signals
from .stand_ins.programs import PROGRAMS

# The module of `copy-feats` is copy_feats.py, and its command is that module's `main`.
COMMAND_GROUPS = {
    "Run a model": {
        "compute-audio": "Run a Vosk or Kaldi model folder over audio.",
        "compute": "Run an nnet3 network over features, like nnet3-compute.",
        "compute-xvector": "Extract x-vectors, like nnet3-xvector-compute.",
        "condition": "Run Lyra's conditioning stack over features.",
        "install-stand-ins": "Let a Kaldi recipe decode and align through thconv.",
    },
    "Make features": {
        "compute-mfcc-feats": "Compute MFCCs from audio.",
        "compute-fbank-feats": "Compute mel filterbank energies from audio.",
        "extract-ivectors": "Extract online i-vectors, like ivector-extract-online2.",
    },
    "Look at, make or change a model": {
        "inspect": "Explain a network, folder, convolution or Lyra stack.",
        "init": "Make random weights for a network or a convolution.",
        "copy": "Convert between text and binary, take a part, or edit.",
        "export": "Write an nnet3 network as an ONNX model.",
    },
    "Single convolutions and derivatives": {
        "compile": "Compile a convolution for given inputs and outputs.",
        "forward": "Run one convolution over a table of features.",
        "backward": "Compute the derivatives of a convolution or a network.",
        "descend": "Take a step of gradient descent, for train_layer.sh.",
    },
    "Tables": {
        "copy-feats": "Copy a table between ark, scp, text and HDF5.",
        "split-scp": "Cut an scp into even parts, for parallel jobs.",
        "sum": "Add up matrices, vectors, tables or networks.",
        "compare": "Check a table against a reference.",
    },
}
COMMANDS = [name for commands in COMMAND_GROUPS.values() for name in commands]
_OBJECTS_BEFORE_COLLECTING = 50_000  # more than importing NumPy makes, which has no garbage to find
_FAULT_STATUS = {"compare": 2}  # like diff, it keeps 1 for a difference


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return import_module("." + cmd_name.replace("-", "_"), __package__).main

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        name = normalize(name)
        if not ctx.resilient_parsing:
            if name not in COMMANDS:
                raise click.UsageError(f"there is no command '{name}'{did_you_mean(name, COMMANDS)}", ctx)
            settings = ctx.meta["settings"] = read_settings(rest)
            ctx.obj([setting.argument for setting in settings] + rest)
        return name, self.get_command(ctx, name), rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])
        with formatter.section("Example"):
            formatter.write("  thconv compute-audio vosk-model speech.wav ark,t:scores.txt\n")


def _show_version(ctx: click.Context, param: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        from ..backends import get_backend

        click.echo(f"thconv {__version__}, {get_backend().description}")
        ctx.exit()


@click.group(
    cls=_Commands,
    no_args_is_help=False,
    context_settings={
        "token_normalize_func": normalize,
        "show_default": True,
        "max_content_width": 100,
        "help_option_names": ["--help", "-h"],
    },
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and the backend and ISA in use.",
)
def _thconv() -> None:
    """Run Kaldi's nnet3 models and Lyra's conditioning stack, without building either.

    `thconv COMMAND --help` lists the options of a command, and gives an example.
    """


def run(args: Sequence[str], before_import: Callable[[list[str]], None] = lambda options: None) -> int:
    """Run `thconv ARGS` in this process, and return its exit status.

    `before_import` gets the command's options, those of --config files included, before its module loads.
    """
    name = normalize(args[0]) if args and normalize(args[0]) in COMMANDS else ""
    with logging_as(f"thconv {name}".strip()), exclusive_files(), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, on inf and NaN: see --strict
        try:
            with all_or_nothing():
                status = _dispatch(list(args), before_import)
                if sys.stdout:
                    sys.stdout.flush()
            return status
        except click.UsageError as error:
            hint = f" (see '{error.ctx.command_path} --help')" if error.ctx else ""
            log.error(error.format_message() + hint)
            return 2
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except (ThconvError, OSError) as error:
            log.error(error)
        except MemoryError as error:
            log.error(f"out of memory: {error}".removesuffix(": "))
        return _FAULT_STATUS.get(name, 1)


def _dispatch(args: list[str], before_import: Callable[[list[str]], None]) -> int:
    if args and args[0] in PROGRAMS:
        from .stand_ins.run import stand_in

        return stand_in(args[0], args[1:], before_import, lambda own: _dispatch(own, before_import))
    try:
        with _thconv.make_context("thconv", args.copy(), obj=before_import) as ctx:
            if not args:
                click.echo(ctx.get_help(), err=True)
            return _thconv.invoke(ctx) or 0
    except click.exceptions.Exit as ending:
        return ending.exit_code


def main() -> NoReturn:
    if "_THCONV_COMPLETE" in os.environ:
        from .common.completion import register_shells

        register_shells()
        _thconv.main(prog_name="thconv")
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    with unwinding_on_signals():
        status = run(sys.argv[1:], tune_process)
        if status:
            _drop_unwritten_output()
    gc.freeze()  # or the interpreter searches every module for cycles as it exits
    sys.exit(status)


def _drop_unwritten_output() -> None:
    """Keep Python from reporting, as it exits, a closed pipe or a full disk that has been dealt with."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
