"""thconv compute-xvector"""

import click

from ..network.job.job import Job
from ..network.limits import MAX_CONTEXT
from ..network.network import read_network
from ..network.offline.chunks import XvectorOptions
from .common.logs import log
from .common.loop import map_table
from .common.nnet3_options import ignored, ignored_compiler_options, output_node_option
from .common.options import (
    BOOL,
    INPUT,
    NUMBER,
    OUTPUT,
    BackendOptions,
    command,
    compute_options,
    flag,
    group,
    precision_option,
    strict_option,
)

# nnet3-xvector-compute takes these too, and makes no use of them.
_UNUSED_NUMBERS = """cache-capacity frame-subsampling-factor frames-per-chunk extra-left-context
    extra-right-context extra-left-context-initial extra-right-context-final"""


@command(
    example="""
        thconv compute-xvector --output-node=tdnn6.affine final.raw scp:feats.scp ark:x.ark
    """
)
@group(
    "Chunks",
    click.option(
        "--chunk-size",
        type=click.IntRange(min=-1),
        default=-1,
        metavar="N",
        help="Average the vectors of chunks of N frames; -1 takes the utterance whole.",
    ),
    click.option(
        "--min-chunk-size",
        type=click.IntRange(max=MAX_CONTEXT),
        default=100,
        metavar="N",
        help="The fewest frames that the network is given.",
    ),
    flag(
        "--pad-input",
        default=True,
        help="Lengthen a chunk under --min-chunk-size by repeating its edges. If false, drop it.",
    ),
)
@output_node_option
@strict_option
@ignored_compiler_options
@ignored(click.INT, _UNUSED_NUMBERS.split())
@ignored(NUMBER, ["acoustic-scale"])
@ignored(BOOL, ["use-shortcut"])
@ignored(click.STRING, ["cached-compiler-in", "cached-compiler-out"])
@precision_option
@compute_options
@click.argument("model", type=INPUT)
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    chunk_size: int,
    min_chunk_size: int,
    pad_input: bool,
    output_node: str,
    strict: bool,
    precision: str,
    options: BackendOptions,
    model: str,
    rspecifier: str,
    wspecifier: str,
) -> None:
    """Write one vector for each utterance, as nnet3-xvector-compute does.

    Kaldi's compiler, cache and debug switches are accepted and ignored.
    """
    if chunk_size == 0:
        raise click.BadParameter("it must be positive, or -1", param_hint="--chunk-size")
    cutting = XvectorOptions(chunk_size, min_chunk_size, pad_input)
    job = Job(read_network(model, output_node=output_node, precision=precision, **options), cutting)
    log.info(f"Backend: {job.backend.description}")
    map_table(rspecifier, wspecifier, job.work(), strict=strict)
