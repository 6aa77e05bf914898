"""Options that `compute` and `compute-xvector` share with each other and with Kaldi's programs."""

from collections.abc import Iterable
from typing import Any

import click

from .options import BOOL, Decorator

_OPTIMIZATION_SWITCHES = """allocate-from-other allow-left-merge allow-right-merge backprop-in-place
    consolidate-model-update convert-addition extend-matrices initialize-undefined move-sizing-commands
    optimize optimize-row-ops propagate-in-place remove-assignments snip-row-ops split-row-ops"""
_OPTIMIZATION_NUMBERS = "max-deriv-time max-deriv-time-relative memory-compression-level min-deriv-time"

output_node_option = click.option(
    "--output-node", default="output", metavar="NAME", help="The node to write: an output, or any hidden one."
)


def ignored(kind: click.ParamType, names: Iterable[str]) -> Decorator:
    """Options that are accepted, so that Kaldi's command lines run as they are, but that change nothing."""

    def decorate(function: Any) -> Any:
        for name in names:
            identifier = name.replace("-", "_").replace(".", "_")
            click.option(f"--{name}", identifier, type=kind, hidden=True, expose_value=False)(function)
        return function

    return decorate


def ignored_compiler_options(function: Any) -> Any:
    """The switches of Kaldi's compiler and debugger."""
    switches = [f"optimization.{name}" for name in _OPTIMIZATION_SWITCHES.split()]
    numbers = [f"optimization.{name}" for name in _OPTIMIZATION_NUMBERS.split()]
    ignored(BOOL, ["debug-computation", "computation.debug", *switches])(function)
    return ignored(click.INT, numbers)(function)
