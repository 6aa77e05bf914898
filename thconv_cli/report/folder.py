"""The facts of a model folder: what comes before its network, and that network."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import ThconvError, for_shell
from ..folder.front_end import FrontEnd
from ..folder.layouts import Parts
from ..network.network import Network
from .network import NetworkFacts

_LAYOUTS = {"online": "Kaldi's online layout", "vosk": "Vosk's layout", "plain": "a plain experiment folder"}


@dataclass(frozen=True)
class PartsFacts:
    """Each part has its options under Kaldi's names, or is None if there is none."""

    layout: str
    model: str
    features: dict[str, Any] | None
    pitch: dict[str, Any] | None
    cmvn: dict[str, Any] | None
    ivectors: dict[str, Any] | None


@dataclass(frozen=True)
class FolderFacts(NetworkFacts):
    folder: PartsFacts


def folder_facts(parts: Parts, network: Network, facts: NetworkFacts) -> FolderFacts:
    """What would keep the folder from running is a warning."""
    try:
        front_end = FrontEnd(parts, network)
        warnings = front_end.warnings
    except ThconvError as error:
        front_end, warnings = None, [for_shell(error)]
    changes: dict[str, Any] = {
        "kind": "folder",
        "warnings": warnings + facts.warnings,
        "folder": parts_facts(parts, front_end),
    }
    return FolderFacts(**vars(facts) | changes)


def parts_facts(parts: Parts, front_end: FrontEnd | None) -> PartsFacts:
    features = pitch = cmvn = ivectors = None
    if parts.features:
        config = parts.features_config and os.fspath(parts.features_config)
        features = {"type": parts.features.kind, "dim": parts.features.dim, "config": config} | asdict(
            parts.features
        )
    if parts.pitch:
        pitch = {"dim": parts.pitch.dim} | asdict(parts.pitch)
    if parts.cmvn:
        stats = parts.global_stats and os.fspath(parts.global_stats)
        cmvn = {"type": "online" if stats else "speaker", "global_cmvn_stats": stats} | asdict(parts.cmvn)
    if extractor := front_end and front_end.extractor:
        files = {name: os.fspath(file) for name, file in extractor.files._asdict().items()}
        ivectors = (
            {"dim": extractor.dim, "num_gaussians": extractor.num_gaussians}
            | files
            | asdict(extractor.options)
        )
    return PartsFacts(parts.layout, str(parts.model), features, pitch, cmvn, ivectors)


def parts_summary(facts: PartsFacts) -> dict[str, str]:
    """A line for each part, for `inspect` and for the log."""
    lines = {"Model": f"{facts.model}, in {_LAYOUTS[facts.layout]}"} | dict.fromkeys(
        ("Audio", "Features", "CMVN", "I-vectors"), "none"
    )
    if found := facts.features:
        others = [word for word, way in (("higher", "down"), ("lower", "up")) if found[f"allow_{way}sample"]]
        resampled = f"; {' and '.join(others)} rates are resampled" if others else " only"
        lines["Audio"] = f"{found['sample_frequency']:g} Hz{resampled}"
        pitch = f" and {facts.pitch['dim']} pitch" if facts.pitch else ""
        lines["Features"] = (
            f"{found['dim']} {found['type']}{pitch} every {found['frame_shift']:g} ms, "
            f"dither {found['dither']:g}, from {found['config'] or 'the defaults'}"
        )
    else:
        lines["Audio"] = lines["Features"] = "unknown"
    if found := facts.cmvn:
        how = f"online, from {found['global_cmvn_stats']}" if found["type"] == "online" else "by speaker"
        lines["CMVN"] = f"means{' and variances' * found['norm_vars']}, {how}"
    if found := facts.ivectors:
        lines["I-vectors"] = (
            f"dimension {found['dim']}, every {found['ivector_period']} frames, "
            f"{found['num_gaussians']} Gaussians, max-count {found['max_count']:g}, "
            f"from {found['ivector_extractor']}"
        )
    return lines
