"""thconv inspect"""

import os
from typing import Any

import click
from click.core import ParameterSource

from ..backends import PRECISIONS, get_backend
from ..errors import ThconvError
from ..folder.layouts import Folder, find_folder
from ..folder.parts import Overrides, find_parts
from ..formats.names import parse_input
from ..formats.streams import open_output
from ..formats.tables import read_table
from ..lyra.architecture import DEFAULT_PREFIX
from ..lyra.conditioning import Conditioning
from ..lyra.files import find_prefixes
from ..network.compiled.model import NetworkOptions
from ..network.creation import create
from ..network.network import Network
from ..nnet3.build import NetworkConfig
from ..nnet3.nnet import Nnet
from ..nnet3.objects import as_config, load, wrong_kind
from ..plan.computation import ConvolutionComputation
from ..plan.plan import Plan
from ..report.facts import Facts, as_json
from ..report.folder import folder_facts
from ..report.lyra import StackFacts, stack_facts
from ..report.model import model_facts
from ..report.network import NetworkFacts, network_facts
from ..report.plan import computation_facts, plan_facts
from ..report.plots import check_can_plot, save_plot
from ..report.profile import NetworkProfiler, Profile, Profiler, StackProfiler
from ..report.text import as_text
from .common.logs import log
from .common.loop import Utterances
from .common.lyra_options import number_format_options
from .common.nnet3_options import network_options
from .common.options import INPUT, OUTPUT, BackendOptions, command, compute_options, flag, group

_PLAN, _NETWORK, _STACK = "a plan", "a network", "a Lyra folder"
_OPTION_IS_FOR = {
    "stages": [_PLAN],
    "profile": [_NETWORK, _STACK],
    **{name: [_NETWORK] for name in ("xvector", "step_program", *NetworkOptions.__annotations__)},
    "prefix": [_STACK],
    "exponent_bits": [_STACK],
}


@command(
    example="""
        thconv inspect --stages --plot=plan.png conv.plan
        thconv inspect --frame-subsampling-factor=3 --profile=scp:feats.scp final.mdl
        thconv inspect vosk-model
        thconv inspect --json lyra/wavegru
    """
)
@group(
    "What to show",
    flag("--json", help="Print the facts as JSON, under stable keys."),
    flag("--stages", help="For a plan: replay its compilation, and show what each stage changed."),
    flag("--step-program", help="For a network: list the instructions that its live streams run."),
    click.option("--plot", type=OUTPUT, help="Also draw a picture: .png, .svg or .pdf. Needs matplotlib."),
    click.option(
        "--profile",
        type=INPUT,
        metavar="RSPECIFIER",
        help="For a network or a Lyra stack: time each layer on these features.",
    ),
)
@flag("--xvector", help="For a network: give one output for each chunk, as compute-xvector does.")
@click.option(
    "--prefix", help=f"For a Lyra folder: which stack. The default is its only one, or {DEFAULT_PREFIX}."
)
@network_options(factor=None)
@number_format_options
@compute_options
@click.argument("name", metavar="OBJECT", type=INPUT)
def main(
    json: bool,
    stages: bool,
    plot: str | None,
    profile: str | None,
    network: dict[str, Any],
    xvector: bool,
    step_program: bool,
    prefix: str | None,
    precision: str,
    exponent_bits: list[int] | None,
    options: BackendOptions,
    name: str,
) -> None:
    """Say what will run, at what cost and with how much context.

    OBJECT is a convolution's config, model or component, a plan, a bare computation, an nnet3 network
    (.raw, .mdl or the config that makes one), a model folder, or a folder of Lyra's weights. Its kind is
    detected.
    """
    if plot:
        check_can_plot(plot)
    source = parse_input(name).shown
    parts, found = None, None
    if not os.path.isdir(name):
        found = create(one) if isinstance(one := load(name), NetworkConfig) else one
    elif not find_prefixes(name):
        folder = _model_folder(name)
        found = folder.read_nnet()
        settled = ("frame_subsampling_factor", "output_node")
        parts = find_parts(folder, found, Overrides(**{name: network[name] for name in settled}))
        network |= {name: getattr(parts, name) for name in settled}
        xvector = xvector or folder.layout.embeds
    if found is not None and precision not in PRECISIONS:
        log.warning(f"--precision={precision} is for {_STACK}, but {source} is not one: ignoring it")
    backend = get_backend(
        **options, precision=precision if found is not None and precision in PRECISIONS else "float"
    )

    facts: Facts
    if found is None:
        _check_options(source, _STACK)
        facts = _inspect_stack(name, prefix, precision, exponent_bits, profile, options)
    elif isinstance(found, Nnet):
        _check_options(source, _NETWORK)
        loaded = Network(
            found, backend, **{name: value for name, value in network.items() if value is not None}
        )
        facts = _inspect_network(loaded, xvector, profile, step_program)
        if parts:
            facts = folder_facts(parts, loaded, facts)
    elif isinstance(found, Plan):
        _check_options(source, _PLAN)
        facts = plan_facts(found, backend, with_stages=stages)
    elif isinstance(found, ConvolutionComputation):
        _check_options(source, "a bare computation")
        facts = computation_facts(found, backend)
    elif config := as_config(found):
        _check_options(source, "a model")
        facts = model_facts(config.model)
    else:
        raise wrong_kind(name, found, "a model, plan, computation, network or Lyra folder")

    with open_output("-") as output:
        output.write(os.fsencode(as_json(facts, source) if json else as_text(facts, source)))
    if plot:
        save_plot(facts, source, plot, found if isinstance(found, Nnet) else None)
        log.info(f"Drew {plot}")


def _model_folder(name: str) -> Folder:
    try:
        return find_folder(name)
    except ThconvError as error:
        if error.kind != "no layout":
            raise
        raise ThconvError(f"{error.problem}, and no Lyra stack", advice=error.advice) from None


def _check_options(source: str, kind: str) -> None:
    """Refuse a request that this kind of object cannot meet, and warn of a setting that it does not use."""
    context = click.get_current_context()
    for name, kinds in _OPTION_IS_FOR.items():
        is_set = context.params[name] and context.get_parameter_source(name) != ParameterSource.DEFAULT
        if is_set and kind not in kinds:
            option = "--" + name.replace("_", "-")
            problem = f"{option} is for {' or '.join(kinds)}, but {source} is {kind}"
            if name in ("stages", "profile", "step_program"):
                raise ThconvError(problem)
            log.warning(f"{problem}: ignoring it")


def _inspect_network(
    network: Network, xvector: bool, rspecifier: str | None, step_program: bool
) -> NetworkFacts:
    if xvector and network.ivector_dim:
        raise ThconvError(f"{network.nnet.name} needs i-vectors, which --xvector does not allow")
    profile = _profile(NetworkProfiler(network, xvector), rspecifier) if rspecifier else None
    return network_facts(network, xvector, profile, step_program)


def _inspect_stack(
    folder: str,
    prefix: str | None,
    precision: str,
    exponent_bits: list[int] | None,
    rspecifier: str | None,
    options: BackendOptions,
) -> StackFacts:
    prefixes = find_prefixes(folder)
    prefix = prefix or (prefixes[0] if len(prefixes) == 1 else DEFAULT_PREFIX)
    stack = Conditioning.load(folder, prefix, precision, exponent_bits=exponent_bits, **options)
    profile = _profile(StackProfiler(stack), rspecifier) if rspecifier else None
    return stack_facts(stack, folder, prefix, exponent_bits, profile)


def _profile(profiler: Profiler, rspecifier: str) -> Profile:
    with Utterances() as loop, read_table(rspecifier) as table:
        loop.run(table, lambda key, feats: profiler.add(feats))
    return profiler.result()
