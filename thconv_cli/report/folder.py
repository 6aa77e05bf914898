"""The facts of a model folder: what comes before its network, and that network."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import ThconvError, for_shell
from ..folder.cutting import Cutting, choose_cutting
from ..folder.embedding import CMN_WINDOW
from ..folder.front_end import FrontEnd
from ..folder.parts import Parts
from ..network.network import Network
from .network import NetworkFacts


@dataclass(frozen=True)
class PartsFacts:
    """Each part has its options under Kaldi's names, or is None if there is none."""

    layout: str
    layout_title: str
    model: str
    features: dict[str, Any] | None
    pitch: dict[str, Any] | None
    cmvn: dict[str, Any] | None
    ivectors: dict[str, Any] | None
    embedding: dict[str, Any] | None
    chunks: dict[str, Any] | None
    frame_subsampling_factor: int
    origins: dict[str, str]


@dataclass(frozen=True)
class FolderFacts(NetworkFacts):
    folder: PartsFacts


def folder_facts(parts: Parts, network: Network, facts: NetworkFacts) -> FolderFacts:
    """What would keep the folder from running is a warning."""
    front_end, cutting, warnings = None, None, []
    try:
        front_end = FrontEnd(parts, network)
        cutting = choose_cutting(parts, network)
    except ThconvError as error:
        warnings = [for_shell(error)]
    changes: dict[str, Any] = {
        "kind": "folder",
        "warnings": warnings + facts.warnings,
        "folder": parts_facts(parts, front_end, cutting),
    }
    return FolderFacts(**vars(facts) | changes)


def parts_facts(parts: Parts, front_end: FrontEnd | None, cutting: Cutting | None) -> PartsFacts:
    features = pitch = cmvn = ivectors = embedding = chunks = None
    origins = dict(parts.origins)
    if parts.features:
        config = parts.features_config and os.fspath(parts.features_config)
        features = {"type": parts.features.kind, "dim": parts.features.dim, "config": config}
        features |= asdict(parts.features) | asdict(parts.recording)
    if parts.pitch:
        pitch = {"dim": parts.pitch.dim} | asdict(parts.pitch)
    if parts.cmvn:
        stats = parts.global_stats and os.fspath(parts.global_stats)
        cmvn = {"type": "online" if stats else "speaker", "global_cmvn_stats": stats} | asdict(parts.cmvn)
    if parts.extractor:
        ivectors = {name: os.fspath(file) for name, file in parts.extractor._asdict().items()}
        ivectors |= asdict(parts.ivector_options)
        if extractor := front_end and front_end.extractor:
            ivectors |= {"dim": extractor.dim, "num_gaussians": extractor.num_gaussians}
    if found := parts.embedding:
        embedding = asdict(found) | {"output_node": parts.output_node, "cmn_window": CMN_WINDOW}
        embedding |= {name: str(path) for name, path in vars(found).items() if isinstance(path, os.PathLike)}
    elif cutting:
        chunks, origins = {"looped": cutting.looped} | asdict(cutting.options), origins | cutting.origins
    layout = parts.folder.layout
    model, factor = str(parts.folder.model), parts.frame_subsampling_factor
    return PartsFacts(
        layout.name, layout.title, model, features, pitch, cmvn, ivectors, embedding, chunks, factor, origins
    )


def parts_summary(facts: PartsFacts) -> dict[str, str]:
    """A line for each part, for `inspect` and for the log."""
    lines = {"Model": f"{facts.model}, in {facts.layout_title}", "Audio": "unknown", "Features": "unknown"}
    if found := facts.features:
        others = [word for word, way in (("higher", "down"), ("lower", "up")) if found[f"allow_{way}sample"]]
        resampled = f"; {' and '.join(others)} rates are resampled" if others else " only"
        channel = f"; channel {found['channel']}" * (found["channel"] >= 0)
        lines["Audio"] = f"{found['sample_frequency']:g} Hz{resampled}{channel}"
        lines["Features"] = (
            f"{found['dim']} {found['type']} every {found['frame_shift']:g} ms, "
            f"dither {found['dither']:g}, {facts.origins['features']}"
        )
    if facts.pitch:
        lines["Pitch"] = f"{facts.pitch['dim']} columns, {facts.origins['pitch']}"
    return lines | (
        _embedding_lines(facts.embedding, facts.origins) if facts.embedding else _scoring_lines(facts)
    )


def _scoring_lines(facts: PartsFacts) -> dict[str, str]:
    lines, origins = dict.fromkeys(("CMVN", "I-vectors"), "none"), facts.origins
    if found := facts.cmvn:
        how = (
            f"online, starting at {found['global_cmvn_stats']}" if found["type"] == "online" else "by speaker"
        )
        lines["CMVN"] = f"means{' and variances' * found['norm_vars']}, {how}, {origins['cmvn']}"
    elif "cmvn" in origins:
        lines["CMVN"] = f"none, {origins['cmvn']}"
    if found := facts.ivectors:
        size = f"dimension {found['dim']}, {found['num_gaussians']} Gaussians, " if "dim" in found else ""
        lines["I-vectors"] = (
            f"{size}from {found['ivector_extractor']}; every {found['ivector_period']} frames, "
            f"max-count {found['max_count']:g}, {origins['ivector_options']}"
        )
    lines["Frame subsampling factor"] = (
        f"{facts.frame_subsampling_factor}, {origins['frame_subsampling_factor']}"
    )
    if found := facts.chunks:
        lines["Chunks"] = (
            f"{'looped' if found['looped'] else 'not looped'}, {origins['looped']}; "
            f"{found['frames_per_chunk']} frames, {origins['frames_per_chunk']}"
        )
    return lines


def _embedding_lines(found: dict[str, Any], origins: dict[str, str]) -> dict[str, str]:
    speech = (
        "unknown"
        if "vad" not in origins
        else f"{'by energy' if found['vad'] else 'every frame'}, {origins['vad']}"
    )
    node = ", ".join(filter(None, (f"node {found['output_node']}", origins.get("output_node"))))
    chunks = f"; chunks of {found['min_chunk_size']} to {found['chunk_size']} frames" * (
        found["chunk_size"] > 0
    )
    steps = f"; less {found['mean']}, times {found['transform']}" * bool(found["mean"])
    return {
        "Speech": speech,
        "CMVN": f"means, over a sliding window of {found['cmn_window']} frames",
        "Embedding": node + chunks + steps,
    }
