"""The CMVN that Kaldi's steps apply to the stored features of a data directory, before a model sees them."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..errors import ThconvError, located
from ..features.cmvn import CmvnOptions, OnlineCmvn, normalized, read_stats, total_stats
from ..features.settings import from_settings, read_settings
from ..formats.folders import is_present, member, named_file, unquoted
from ..formats.tables.script import read_script
from ..walk import Skip

_IF_PREPARED = "give compute_output.sh --cmvn false if the features are normalized already"


def read_cmvn_options(model_dir: Path) -> CmvnOptions | None:
    """What the folder's cmvn_opts asks for, if that changes the features. An empty file asks for means."""
    path = model_dir / "cmvn_opts"
    if not (is_present(path) or is_present(model_dir / "online_cmvn")):
        return None
    if is_present(model_dir / "final.mat"):
        raise ThconvError(
            f"the model takes spliced and transformed features, as {model_dir}/final.mat shows",
            advice=f"store such features, and then {_IF_PREPARED}",
        )
    settings = read_settings(member(path, model_dir)) if is_present(path) else {}
    if inner := settings.pop("config", None):
        with unquoted(inner.config), located(inner.place):
            config = named_file(inner.text, model_dir, moved=True)
        settings = read_settings(config) | settings
    options = from_settings(CmvnOptions, settings)
    return options if options.norm_means else None


class DataCmvn:
    """Normalizes a data directory's utterances, in their order. Without a speaker, a key is its own.

    It is apply-cmvn with the directory's cmvn.scp. If the model's folder holds a file named online_cmvn, it
    is apply-cmvn-online with the model's global statistics, and a speaker's earlier utterances count.
    """

    def __init__(
        self, options: CmvnOptions, model_dir: Path, data_dir: Path, speakers: Mapping[str, str]
    ) -> None:
        self._options, self._speakers, self._scp = options, speakers, data_dir / "cmvn.scp"
        self._global_stats = None
        self._heard: dict[str, np.ndarray] = {}  # the statistics of each speaker so far
        if is_present(model_dir / "online_cmvn"):
            self._global_stats = read_stats(member(model_dir / "global_cmvn.stats", model_dir))
        elif os.path.exists(self._scp):
            self._lines, self._read_stats = read_script(str(self._scp)), lru_cache(1)(read_stats)
        else:
            raise ThconvError(
                f"{model_dir}/cmvn_opts asks for CMVN, but there is no {self._scp}",
                advice=f"make it with Kaldi's steps/compute_cmvn_stats.sh, or {_IF_PREPARED}",
            )

    def __call__(self, key: str, feats: np.ndarray) -> np.ndarray:
        speaker = self._speakers.get(key, key)
        stats = self._stored_stats(speaker) if self._global_stats is None else self._global_stats
        if (dim := len(stats) // 2) != feats.shape[1]:
            raise ThconvError(f"the features have {feats.shape[1]} columns, but the CMVN statistics {dim}")
        if self._global_stats is None:
            return normalized(feats, stats, self._options)
        earlier = self._heard.get(speaker, np.zeros_like(stats))
        self._heard[speaker] = earlier + total_stats(feats)
        return OnlineCmvn(self._options, stats, earlier).whole(feats)

    def _stored_stats(self, speaker: str) -> np.ndarray:
        if not (line := self._lines.get(speaker)):
            raise Skip(f"{self._scp} has no statistics for {speaker}")
        with located(f"{self._scp}, line {line.number}"):
            return self._read_stats(line.target)
