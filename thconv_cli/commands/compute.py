"""thconv compute"""

from contextlib import ExitStack
from dataclasses import fields

import click
from click.core import ParameterSource

from ..errors import ThconvError
from ..network.limits import MAX_CONTEXT
from ..network.live.stream import Stream
from ..network.network import Network, read_network
from ..network.offline.chunks import ChunkOptions
from .common.logs import log
from .common.loop import map_table
from .common.nnet3_options import (
    frames_option,
    ignored_compiler_options,
    network_options,
    open_ivectors,
    warn_of_neighbours,
)
from .common.options import (
    INPUT,
    OUTPUT,
    ComputeOptions,
    command,
    compute_options,
    flag,
    precision_option,
    strict_option,
)
from .common.streaming import interleave_table, stream_table

_NOT_FOR_STREAMING = (*(field.name for field in fields(ChunkOptions)), "online_ivectors")


@command(
    example="""
        thconv compute --frame-subsampling-factor=3 --ivectors=scp:iv.scp final.mdl scp:feats.scp ark:out.ark
        thconv copy-feats --split=3 scp:feats.scp ark:- | thconv compute --streaming final.raw ark:- ark,t:-
    """
)
@frames_option("--frame-subsampling-factor", 1, 1, MAX_CONTEXT, "Write every Nth frame; chain models use 3.")
@network_options
@flag("--streaming", help="Take entries with one key as pieces of an utterance, and answer each at once.")
@flag("--interleaved", help="With --streaming: keys may alternate, and an empty matrix ends an utterance.")
@strict_option
@ignored_compiler_options
@precision_option
@compute_options
@click.argument("model", type=INPUT)
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    frame_subsampling_factor: int,
    ivectors: str | None,
    utt2spk: str | None,
    online_ivectors: str | None,
    online_ivector_period: int,
    use_priors: bool,
    acoustic_scale: float,
    apply_exp: bool,
    output_node: str,
    looped: bool,
    streaming: bool,
    interleaved: bool,
    strict: bool,
    precision: str,
    options: ComputeOptions,
    model: str,
    rspecifier: str,
    wspecifier: str,
    **chunking: int,
) -> None:
    """Run an nnet3 network over a table of features, as nnet3-compute does.

    MODEL is a .raw or .mdl file. Kaldi's --optimization.* and debug switches are accepted and ignored.
    """
    if interleaved and not streaming:
        raise click.UsageError("--interleaved needs --streaming")
    if streaming and not looped:
        _refuse_chunk_options()

    def load() -> Network:
        network = read_network(
            model,
            frame_subsampling_factor,
            output_node,
            use_priors=use_priors,
            acoustic_scale=acoustic_scale,
            apply_exp=apply_exp,
            precision=precision,
            **options,
        )
        tables.check_against(network.ivector_dim, network.nnet.name)
        log.info(f"Backend: {network.backend.description}")
        log.debug(f"Left context {network.left_context}, right context {network.right_context}")
        warn_of_neighbours(model, frame_subsampling_factor, ivectors or online_ivectors)
        return network

    with ExitStack() as closer:
        tables = open_ivectors(closer, ivectors, utt2spk, online_ivectors, online_ivector_period)
        cutting = ChunkOptions(**chunking)
        if not streaming:
            map_table(rspecifier, wspecifier, load().work(tables, cutting, looped), strict=strict)
            return
        network = load()

        def start(key: str) -> Stream:
            return (
                network.looped_stream(tables.either(key), cutting)
                if looped
                else network.stream(tables.vector(key))
            )

        if interleaved:
            interleave_table(rspecifier, wspecifier, network.stream_pool(), start, strict=strict)
        else:
            advice = ". If keys alternate, give --interleaved"
            stream_table(rspecifier, wspecifier, start, strict=strict, advice=advice)


def _refuse_chunk_options() -> None:
    context = click.get_current_context()
    for name in _NOT_FOR_STREAMING:
        if context.get_parameter_source(name) != ParameterSource.DEFAULT and context.params[name] is not None:
            option = "--" + name.replace("_", "-")
            raise ThconvError(
                f"--streaming takes each utterance as one chunk, so without --looped it cannot use {option}"
            )
