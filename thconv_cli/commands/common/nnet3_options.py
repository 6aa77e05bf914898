"""Options that the commands that run networks share with each other and with Kaldi's programs."""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypedDict

import click
from click.core import ParameterSource

from ...errors import ThconvError
from ...formats.tables import open_lookup
from ...network.job.ivectors import IvectorTables
from ...network.limits import MAX_CONTEXT
from .logs import log
from .options import BOOL, INPUT, NUMBER, Decorator, flag, group

_OPTIMIZATION_SWITCHES = """allocate-from-other allow-left-merge allow-right-merge backprop-in-place
    consolidate-model-update convert-addition extend-matrices initialize-undefined move-sizing-commands
    optimize optimize-row-ops propagate-in-place remove-assignments snip-row-ops split-row-ops"""
_OPTIMIZATION_NUMBERS = "max-deriv-time max-deriv-time-relative memory-compression-level min-deriv-time"

output_node_option = click.option(
    "--output-node", default="output", metavar="NAME", help="The node to write: an output, or any hidden one."
)


def frames_option(
    name: str, default: int | None, least: int | None, most: int | None, help: str
) -> Decorator:
    return click.option(name, type=click.IntRange(least, most), default=default, metavar="N", help=help)


def network_options(factor: int | None = 1) -> Decorator:
    """It gives `network`, a `NetworkOptions`. With a `factor` of None, a model folder has the last word."""
    return group(
        "What the network writes",
        frames_option(
            "--frame-subsampling-factor",
            factor,
            1,
            MAX_CONTEXT,
            "Write every Nth frame; most chain models use 3."
            + ("" if factor else "  [default: what a model folder states, or 1]"),
        ),
        output_node_option,
        flag("--use-priors", help="Subtract the log priors that a .mdl file holds."),
        click.option(
            "--acoustic-scale",
            type=NUMBER,
            default=1.0,
            help="Multiply the output by this, after any priors.",
        ),
        flag("--apply-exp", help="Exponentiate the output, after any priors and scale."),
        into="network",
    )


def cutting_options(looped: bool | None = False) -> Decorator:
    """It gives `chunking`, the keywords of `cutting_of`."""
    return group(
        "Chunks",
        click.option(
            "--looped",
            type=BOOL,
            default=None if looped is None else str(looped).lower(),
            help="Give what Kaldi's looped decoders see: recurrences run through the whole utterance.",
        ),
        frames_option(
            "--frames-per-chunk",
            None,
            1,
            None,
            "Kaldi's chunk size, where it changes the result.  [default: 50; looped, 24]",
        ),
        frames_option(
            "--extra-left-context",
            0,
            0,
            MAX_CONTEXT,
            "Frames to give before each chunk, beyond those that the network requires.",
        ),
        frames_option(
            "--extra-right-context",
            0,
            0,
            MAX_CONTEXT,
            "Frames to give after each chunk, beyond those that the network requires.",
        ),
        frames_option(
            "--extra-left-context-initial",
            -1,
            None,
            MAX_CONTEXT,
            "If 0 or more, the extra frames before the first chunk.",
        ),
        frames_option(
            "--extra-right-context-final",
            -1,
            None,
            MAX_CONTEXT,
            "If 0 or more, the extra frames after the last chunk.",
        ),
        into="chunking",
    )


class IvectorOptions(TypedDict):
    ivectors: str | None
    utt2spk: str | None
    online_ivectors: str | None
    online_ivector_period: int


ivector_options = group(
    "I-vectors",
    click.option(
        "--ivectors",
        type=INPUT,
        metavar="RSPECIFIER",
        help="A table with an i-vector for each utterance or speaker.",
    ),
    click.option(
        "--utt2spk",
        type=INPUT,
        metavar="RSPECIFIER",
        help="A table of each utterance's speaker, by which --ivectors is then looked up.",
    ),
    click.option(
        "--online-ivectors",
        type=INPUT,
        metavar="RSPECIFIER",
        help="A table with a matrix of i-vectors for each utterance.",
    ),
    frames_option(
        "--online-ivector-period", 0, 0, None, "How many frames each row of --online-ivectors stands for."
    ),
    into="ivectors",
)


def open_ivectors(
    closer: ExitStack,
    ivectors: str | None = None,
    utt2spk: str | None = None,
    online_ivectors: str | None = None,
    online_ivector_period: int = 0,
) -> IvectorTables:
    """The tables that the options of these names give."""
    return IvectorTables(
        closer.enter_context(open_lookup(ivectors, "vector")) if ivectors else None,
        closer.enter_context(open_lookup(utt2spk, "token")) if ivectors and utt2spk else None,
        closer.enter_context(open_lookup(online_ivectors, "matrix")) if online_ivectors else None,
        online_ivector_period,
    )


def ignored(kind: click.ParamType, names: Iterable[str]) -> Decorator:
    """Options that are accepted, so that Kaldi's command lines run as they are, but that change nothing."""

    def decorate(function: Any) -> Any:
        for name in names:
            identifier = name.replace("-", "_").replace(".", "_")
            click.option(f"--{name}", identifier, type=kind, hidden=True, expose_value=False)(function)
        return function

    return decorate


def _as_tf32(ctx: click.Context, param: click.Parameter, allowed: bool | None) -> None:
    """Kaldi's name for --allow-tf32, which wins if both are given."""
    if allowed:
        ctx.default_map = {**(ctx.default_map or {}), "allow_tf32": "true"}


def ignored_compiler_options(function: Any) -> Any:
    """The switches of Kaldi's compiler and debugger, and those that its CUDA builds add."""
    click.option(
        "--cuda-use-tf32-compute",
        type=BOOL,
        hidden=True,
        expose_value=False,
        is_eager=True,
        callback=_as_tf32,
    )(function)
    ignored(BOOL, ["cuda-use-tensor-cores", "cuda-cache-memory"])(function)
    ignored(click.FLOAT, ["cuda-memory-proportion", "cuda-num-subregions"])(function)
    switches = [f"optimization.{name}" for name in _OPTIMIZATION_SWITCHES.split()]
    numbers = [f"optimization.{name}" for name in _OPTIMIZATION_NUMBERS.split()]
    ignored(BOOL, ["debug-computation", "computation.debug", *switches])(function)
    return ignored(click.INT, numbers)(function)


def check_neighbours(model: str, frame_subsampling_factor: int, ivectors: str | None = None) -> None:
    """Kaldi's recipes leave files beside a model that say how to run it. No program reads them."""
    folder = Path(model).parent
    source = click.get_current_context().get_parameter_source("frame_subsampling_factor")
    on_purpose = frame_subsampling_factor == 1 and source != ParameterSource.DEFAULT
    stored = _word_in(folder / "frame_subsampling_factor")
    if re.fullmatch("[0-9]{1,2}", stored) and stored != str(frame_subsampling_factor) and not on_purpose:
        log.warning(
            f"{folder / 'frame_subsampling_factor'} says {stored}: give --frame-subsampling-factor={stored}?"
        )
    table = Path((ivectors or "").partition(":")[2])
    ids = [folder / "final.ie.id", table.parent / "final.ie.id"]
    if os.path.isfile(table) and all(words := [_word_in(path) for path in ids]) and words[0] != words[1]:
        raise ThconvError(
            f"{ids[0]} and {ids[1]} differ, so the model was trained with another extractor",
            advice="extract the i-vectors again with the model's own",
        )


def _word_in(path: Path) -> str:
    with suppress(OSError, IndexError):
        return path.read_text("utf-8-sig", "replace").split()[0] if path.is_file() else ""
    return ""
