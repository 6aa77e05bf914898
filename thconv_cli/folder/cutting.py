"""Whether a folder runs looped, and in which chunks."""

from dataclasses import replace

from ..errors import Option, ThconvError
from ..network.job.checks import check_can_loop
from ..network.network import Network
from ..network.offline.chunks import LOOPED_CHUNK, OFFLINE_CHUNK, ChunkOptions
from ..records import Value
from .parts import GIVEN, Parts


class Cutting(Value):
    looped: bool
    options: ChunkOptions
    origins: dict[str, str]  # of `looped` and `frames_per_chunk`


def choose_cutting(
    parts: Parts, network: Network, looped: bool | None = None, given: ChunkOptions | None = None
) -> Cutting:
    """As the folder's own program cuts, but for what is given. Looped features are live."""
    given, layout = given or ChunkOptions(), parts.folder.layout
    if layout.embeds:
        if looped or given != ChunkOptions():
            raise ThconvError(
                f"{parts.folder.path} gives embeddings, which are neither looped nor cut with context",
                advice=f"its chunks are set by {Option('chunk_size')}",
            )
        return Cutting(layout.is_online, given, {})
    looped, why = _is_looped(parts, network, given) if looped is None else (looped, GIVEN)
    own = parts.looped_chunks if looped else {}
    size, origin = given.frames_per_chunk, GIVEN
    if size is None:
        size = own.get("frames_per_chunk", LOOPED_CHUNK if looped else OFFLINE_CHUNK)
        origin = parts.origins["frames_per_chunk"] if "frames_per_chunk" in own else "by Kaldi's defaults"
    initial = given.extra_left_context_initial
    initial = own.get("extra_left_context_initial", initial) if initial < 0 else initial
    options = replace(given, frames_per_chunk=size, extra_left_context_initial=initial)
    return Cutting(looped, options, {"looped": why, "frames_per_chunk": origin})


def _is_looped(parts: Parts, network: Network, given: ChunkOptions) -> tuple[bool, str]:
    layout, is_recurrent = parts.folder.layout, network.schedule.is_recurrent
    if given.extra_left_context or given.extra_right_context or given.extra_right_context_final > 0:
        return False, "since extra context is given"
    if not (layout.is_online or is_recurrent):
        return False, f"as in {layout.title}"
    if _can_loop(network):
        return True, f"as in {layout.title}" if layout.is_online else "since the network is recurrent"
    if is_recurrent:
        raise ThconvError(
            f"{network.nnet.name} is recurrent and looks ahead, so it cannot run looped, "
            f"and {parts.folder.path} does not state the context that its chunks need",
            advice=f"give those of its recipe, such as {Option('extra_left_context', 50)} "
            f"{Option('extra_right_context', 50)}, or {Option('looped', False)} for none",
        )
    return False, "since the network looks ahead"


def _can_loop(network: Network) -> bool:
    try:
        check_can_loop(network)
    except ThconvError:
        return False
    return True
