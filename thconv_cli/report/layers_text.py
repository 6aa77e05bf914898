"""The text of a network or a Lyra stack, as sections of lines."""

from .layout import labelled, table
from .lyra import StackFacts, StackLayerFacts
from .network import Fused, LayerFacts, NetworkFacts, Port
from .profile import Profile
from .step import StepFacts
from .wording import amount, counted, elided, percent, runs

_MOST_FUSED = 9
_TEXT_COLUMNS = ("layer", "operation", "offsets", "kernel", "fused", "blocks")


def network_sections(network: NetworkFacts) -> list[list[str]]:
    factor = network.frame_subsampling_factor
    rate = {0: "once a chunk", 1: "at every frame"}.get(factor, f"once every {factor} frames")
    once = f", and {amount(network.multiply_adds_once)} once a chunk" if network.multiply_adds_once else ""
    totals = {
        "Multiply-adds": f"{amount(network.multiply_adds)} an input frame{once}",
        "Parameters": f"{network.num_parameters:,}",
        "Context": _context(network),
        "Latency": "" if network.latency is None else f"{counted(network.latency, 'frame')} when streaming",
        "Inputs": _ports(network.inputs),
        "Outputs": _ports(network.outputs),
        "Computed": f"{network.output_node} ({network.output_dim}), {rate}",
        "Layers": f"{len(network.layers)} after optimisation",
        "Backend": network.backend,
        "Profile": _profile_totals(network.profile),
    }
    rows = [
        _layer_row(layer) | cost | {"kernel": layer.kernel or "", "fused": _fused(layer)}
        for layer, cost in zip(network.layers, _cost_cells(network), strict=True)
    ]
    return [labelled(totals), table(rows, _TEXT_COLUMNS), *_step_sections(network.step_program)]


def _step_sections(program: StepFacts | None) -> list[list[str]]:
    if not program:
        return []
    history = f"{amount(program.history_bytes)}B of history for each stream"
    totals = {"Step program": "it waits for the end of a stream" if program.waits_for_the_end else history}
    rows = [
        {
            "ring": "  " * one.in_loop + one.ring,
            "operation": one.operation,
            "columns": str(one.dim),
            "step": str(one.time_step or "once"),
            "lag": "" if one.lag is None else str(one.lag),
            "history": str(one.history_rows or ""),
            "reads": "; ".join(one.reads),
        }
        for one in program.instructions
    ]
    return [labelled(totals), table(rows, ("ring", "operation", "reads"))]


def _context(network: NetworkFacts) -> str:
    context = f"{network.left_context} left, {network.right_context} right"
    reach = f"{network.left_reach} left, {network.right_reach} right"
    if network.left_reach is None or reach == context:
        return context
    return f"{context}; with optional frames it reaches {reach}"


def _ports(ports: list[Port]) -> str:
    return ", ".join(f"{port.name} ({port.dim or 'unsupported'})" for port in ports)


def _layer_row(layer: LayerFacts) -> dict[str, str]:
    height = layer.height or 1
    context, reach = f"{layer.left_context},{layer.right_context}", f"{layer.left_reach},{layer.right_reach}"
    return {
        "layer": layer.name,
        "operation": layer.operation,
        "output": f"{height}x{layer.dim // height}" if height > 1 else str(layer.dim),
        "offsets": runs(layer.time_offsets),
        "step": str(layer.time_step or "once"),
        "context": context,
        "reach": "" if reach == context else reach,
        "weights": amount(layer.num_weights) if layer.num_weights else "",
    }


def _fused(layer: LayerFacts) -> str:
    def short(fused: Fused) -> str:
        """cnn2.relu within cnn2.conv is relu. A part of a descriptor has no name of the user's."""
        return fused.operation if "/" in fused.name else fused.name.removeprefix(stem + ".")

    stem = layer.name.rpartition(".")[0]
    return " ".join(elided(list(map(short, layer.fused)), _MOST_FUSED))


def stack_sections(stack: StackFacts) -> list[list[str]]:
    totals = {
        "Multiply-adds": f"{amount(stack.multiply_adds)} a frame, of unmasked weights",
        "Parameters": f"{stack.num_parameters:,} unmasked; density {percent(stack.density)}",
        "Receptive field": f"{stack.receptive_field} frames: t-{stack.left_context} to t, so no latency",
        "Input": f"{counted(stack.input_dim, 'feature')} a frame",
        "Output": f"{stack.vectors_per_frame} vectors of {stack.output_dim} a frame",
        "Prefix": stack.prefix,
        "Backend": f"{stack.backend}, in {stack.precision}",
        "Exponent bits": "'bits' are those for fixed16's weights,inputs; 'stored' those found in the files",
        "Profile": _profile_totals(stack.profile),
    }
    rows = [_stack_row(layer) | cost for layer, cost in zip(stack.layers, _cost_cells(stack), strict=True)]
    return [labelled(totals), table(rows, _TEXT_COLUMNS)]


def _stack_row(layer: StackLayerFacts) -> dict[str, str]:
    return {
        "layer": layer.name,
        "shape": "{}x{}".format(*layer.shape),
        "offsets": runs(layer.time_offsets),
        "context": f"{layer.left_context},{layer.right_context}",
        "density": percent(layer.density),
        "blocks": layer.block_pattern,
        "bits": f"{layer.weight_exponent_bits},{layer.input_exponent_bits}",
        "stored": "?" if layer.stored_exponent_bits is None else str(layer.stored_exponent_bits),
        "weights": amount(layer.num_weights),
    }


def _cost_cells(facts: NetworkFacts | StackFacts) -> list[dict[str, str]]:
    """For each layer, its work and, if there is a profile, its time."""
    rows = [
        {"mult-adds": amount(cost), "share": percent(cost / facts.multiply_adds)}
        if (cost := layer.multiply_adds)
        else {"mult-adds": "", "share": ""}
        for layer in facts.layers
    ]
    for row, time in zip(rows, facts.profile.layers if facts.profile else [], strict=False):
        row["ms"] = f"{1000 * time.seconds:.2f}"
        row["time"] = percent(time.share)
        row["GFLOP/s"] = f"{time.gflops:.1f}" if time.gflops else ""
    return rows


def _profile_totals(profile: Profile | None) -> str:
    if profile is None:
        return ""
    amounts = f"{counted(profile.num_frames, 'frame')} of {counted(profile.num_utterances, 'utterance')}"
    speeds = f"{amount(profile.frames_per_second)} frames/s, {profile.gflops:.1f} GFLOP/s"
    return f"{amounts} in {profile.seconds:.3g} s: {speeds}"
