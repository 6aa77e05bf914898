"""What online2-wav-nnet3-latgen-faster has beyond the other decoders: features, i-vectors and pieces."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from ...errors import ThconvError
from ...features.settings import read_settings
from ...folder.front_end import FrontEnd
from ...folder.layouts import Folder, Layout
from ...folder.parts import Overrides, RecordingOptions, find_parts
from ...folder.simulation import Feeding, Simulation
from ...formats.tables.specifiers import parse_rspecifier
from ...network.job.job import Job
from ...network.network import Network
from ...network.offline.chunks import Cutting, LoopedOptions
from ..common.config_files import values_of
from ..common.logs import log
from ..common.options import BOOL, INPUT, NUMBER
from .command_line import CommandLine
from .decoder import Search, decode

_ONLY_WHAT_IS_GIVEN = Layout("options", "Kaldi's online decoder", factor_files=(), is_online=True)
_WEIGHTING = "ivector-silence-weighting"


class Audio:
    """Making one refuses what the options alone rule out, before any model is read."""

    def __init__(self, line: CommandLine) -> None:
        self._line, (self._spk2utt, self._recordings) = line, line.arguments[2:4]
        if self._value("do-endpointing", BOOL, False):
            raise ThconvError("--do-endpointing needs the decoder's best path while the audio comes in")
        self._extractor = line.part("ivector-extraction-config")
        weighs = self._value(f"{_WEIGHTING}.silence-weight", NUMBER, 1) != 1
        if self._extractor and weighs and self._value(f"{_WEIGHTING}.silence-phones", click.STRING, ""):
            raise ThconvError("silence weighting feeds the decoder's best path back into the i-vectors")
        if self._value("add-pitch", BOOL, False):
            raise ThconvError("with --add-pitch, Kaldi's tracker decides when a frame is ready")
        if not self._value("determinize-lattice", BOOL, True):
            raise ThconvError("--determinize-lattice=false is a fault in Kaldi's online decoder")
        self._kind = self._value("feature-type", click.STRING, "mfcc")
        if self._kind not in ("mfcc", "fbank"):
            raise ThconvError(f"thconv computes mfcc and fbank, not --feature-type={self._kind}")
        parse_rspecifier(INPUT.convert(self._spk2utt, None, None) or "")

    def load(self, network: Network, cutting: Cutting, model: str) -> Job:
        """Read the other parts of the model, and return the network's job."""
        assert isinstance(cutting, LoopedOptions)
        if bool(network.ivector_dim) != bool(self._extractor):
            need = "needs" if network.ivector_dim else "takes no i-vectors, and so no"
            raise ThconvError(f"{network.nnet.name} {need} --ivector-extraction-config")
        cmvn = self._line.part("cmvn-config")
        stats = cmvn and self._line.part("global-cmvn-stats")
        if cmvn and not stats:
            raise ThconvError("--cmvn-config needs --global-cmvn-stats")
        features = self._line.part(f"{self._kind}-config") or Path(os.devnull)
        given = Overrides(
            mfcc_config=features if self._kind == "mfcc" else None,
            fbank_config=features if self._kind == "fbank" else None,
            ivector_extraction_config=self._extractor,
            cmvn_config=cmvn,
            global_cmvn_stats=stats,
            frame_subsampling_factor=network.frame_subsampling_factor,
        )
        folder = Folder(Path(model).parent, _ONLY_WHAT_IS_GIVEN, Path(model).name)
        parts = find_parts(folder, network.nnet, given)
        if parts.recording != RecordingOptions():
            raise ThconvError(f"{features} has options that only compute-{self._kind}-feats takes")
        self._simulation = Simulation(FrontEnd(parts, network), network, cutting, self._feeding())
        return self._simulation.job

    def decode(self, search: Search, strict: bool) -> int:
        simulation = self._simulation
        if simulation.front_end.features.dither:
            log.info("Dither draws other noise than Kaldi's, so costs will differ a little")
        read = partial(simulation.entries, self._spk2utt)
        return decode(search, self._recordings, simulation.work(), strict, read)

    def _feeding(self) -> Feeding:
        if not self._value("online", BOOL, True):
            return Feeding(chunk_length=-1)
        own = read_settings(self._extractor) if self._extractor else {}
        defaults = {"use_most_recent_ivector": True, "greedy_ivector_extractor": False}
        is_newest = any(own[name].value(bool) if name in own else usual for name, usual in defaults.items())
        return Feeding(self._value("chunk-length", NUMBER, Feeding().chunk_length), is_newest)

    def _value(self, name: str, kind: click.ParamType, default: Any) -> Any:
        options = [option if "=" in option else f"{option}=true" for option in self._line.among(name)]
        *_, text = default, *values_of(f"--{name}", options)
        try:
            return kind.convert(text, None, None)
        except click.BadParameter as error:
            raise ThconvError(f"--{name}: {error.message}") from None
