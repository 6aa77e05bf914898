"""thconv compute"""

from contextlib import ExitStack

import click
import numpy as np
from click.core import ParameterSource

from ..errors import ThconvError
from ..network.compiled.model import NetworkOptions
from ..network.ivectors import IvectorRule, OnlineIvectors
from ..network.job.checks import check_can_loop
from ..network.job.job import Job
from ..network.live.streams import Stream, StreamPool
from ..network.network import Network, read_network
from ..network.offline.chunks import LoopedOptions, cutting_of
from .common.logs import log
from .common.loop import map_table
from .common.nnet3_options import (
    IvectorOptions,
    check_neighbours,
    cutting_options,
    ignored_compiler_options,
    ivector_options,
    network_options,
    open_ivectors,
)
from .common.options import (
    INPUT,
    OUTPUT,
    BackendOptions,
    command,
    compute_options,
    flag,
    group,
    precision_option,
    strict_option,
)
from .common.streaming import interleave_table, stream_table


@command(
    example="""
        thconv compute --frame-subsampling-factor=3 --ivectors=scp:iv.scp final.mdl scp:feats.scp ark:out.ark
        thconv copy-feats --split=3 scp:feats.scp ark:- | thconv compute --streaming final.raw ark:- ark,t:-
    """
)
@strict_option
@group(
    "Live streams",
    flag("--streaming", help="Take entries with one key as pieces of an utterance, and answer each at once."),
    flag(
        "--interleaved", help="With --streaming: keys may alternate, and an empty matrix ends an utterance."
    ),
)
@network_options()
@ivector_options
@cutting_options()
@ignored_compiler_options
@precision_option
@compute_options
@click.argument("model", type=INPUT)
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    network: NetworkOptions,
    ivectors: IvectorOptions,
    chunking: dict,
    streaming: bool,
    interleaved: bool,
    strict: bool,
    precision: str,
    options: BackendOptions,
    model: str,
    rspecifier: str,
    wspecifier: str,
) -> None:
    """Run an nnet3 network over a table of features, as nnet3-compute does.

    MODEL is a .raw or .mdl file. Kaldi's --optimization.* and debug switches are accepted and ignored.
    """
    if interleaved and not streaming:
        raise click.UsageError("--interleaved needs --streaming")
    if streaming and not chunking["looped"]:
        _refuse_with_streaming(*chunking.keys() - {"looped"}, "online_ivectors")
    cutting = cutting_of(**chunking)

    def load() -> Network:
        loaded = read_network(model, **network, precision=precision, **options)
        tables.check_against(loaded.ivector_dim, loaded.nnet.name)
        log.info(f"Backend: {loaded.backend.description}")
        log.debug(f"Left context {loaded.left_context}, right context {loaded.right_context}")
        check_neighbours(
            model, loaded.frame_subsampling_factor, ivectors["ivectors"] or ivectors["online_ivectors"]
        )
        return loaded

    def ivector_of(key: str) -> np.ndarray | IvectorRule | None:
        found = tables.either(key)
        inputs.check_ivector(found.at(0) if isinstance(found, OnlineIvectors) else found)
        return (
            cutting.ivector_rule(schedule, found)
            if isinstance(cutting, LoopedOptions)
            else tables.vector(key)
        )

    with ExitStack() as closer:
        tables = open_ivectors(closer, **ivectors)
        if not streaming:
            map_table(rspecifier, wspecifier, Job(load(), cutting).work(tables), strict=strict)
            return
        loaded = load()
        if chunking["looped"]:
            check_can_loop(loaded, instead="leave out --looped")
        streams, schedule, inputs = (
            loaded.streams(cutting.extra_left(is_first=True)),
            loaded.schedule,
            loaded.inputs,
        )
        del loaded  # so that the weights are held only packed
        if interleaved:
            interleave_table(rspecifier, wspecifier, StreamPool(streams), ivector_of, strict=strict)
        else:
            advice = "if keys alternate, give --interleaved"
            stream_table(
                rspecifier,
                wspecifier,
                lambda key: Stream(streams, ivector_of(key)),
                strict=strict,
                advice=advice,
            )


def _refuse_with_streaming(*names: str) -> None:
    context = click.get_current_context()
    for name in sorted(names):
        if context.get_parameter_source(name) != ParameterSource.DEFAULT and context.params[name] is not None:
            option = "--" + name.replace("_", "-")
            raise ThconvError(
                f"--streaming takes each utterance as one chunk, so without --looped it cannot use {option}"
            )
