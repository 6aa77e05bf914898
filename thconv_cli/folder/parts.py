"""What a folder settles, with what is given beside it: the options of each part, and where they came from."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from ..errors import Option, ThconvError, located
from ..features.cmvn import CmvnOptions
from ..features.extractor import UNUSED_OPTIONS, ExtractorFiles, IvectorOptions
from ..features.pitch import PitchOptions
from ..features.settings import Setting, Settings, from_settings, read_settings, require
from ..features.spectral import FbankOptions, MfccOptions, SpectralOptions
from ..features.vad import VadOptions
from ..formats.folders import home_of, is_present, member, named_file, unquoted
from ..formats.names import Filename
from ..network.limits import MAX_CONTEXT
from ..nnet3.nnet import Nnet
from .layouts import RECIPE_CONFIGS, XVECTOR, Folder
from .option_files import read_decoder_config, read_embedding_node, read_info, read_number

GIVEN = "as given"

# Options of Kaldi's feature programs that leave the features as they are.
_INERT_FEATURE_OPTIONS = ("vtln_low", "vtln_high", "debug_mel", "max_feature_vectors")
_EXTRACTOR_NAMES = ExtractorFiles(
    "final.mat", "global_cmvn.stats", "final.dubm", "final.ie", "online_cmvn.conf", "splice.conf"
)
_RECIPES_VAD = VadOptions(5.5, 0.5, 2, 0.12)  # that of voxceleb and sre16
_VOSKS_LEAST_SPEECH = 50  # frames


@dataclass(frozen=True)
class Overrides:
    """What is given beside a folder: parts that it lacks, or that replace its own."""

    mfcc_config: Filename | None = None
    fbank_config: Filename | None = None
    pitch_config: Filename | None = None
    extractor_dir: Filename | None = None
    ivector_extraction_config: Filename | None = None
    cmvn_config: Filename | None = None
    global_cmvn_stats: Filename | None = None
    frame_subsampling_factor: int | None = None
    output_node: str = "output"
    dither: float | None = None
    allow_downsample: bool | None = None
    allow_upsample: bool | None = None
    vad: bool = True
    vad_config: Filename | None = None
    chunk_size: int | None = None
    min_chunk_size: int | None = None


@dataclass(frozen=True)
class RecordingOptions:
    """What compute-mfcc-feats takes from its config beside the features' own options."""

    channel: int = -1
    min_duration: float = 0.0
    subtract_mean: bool = False
    vtln_warp: float = 1.0
    output_format: str = "kaldi"

    def __post_init__(self) -> None:
        require(self, "channel", self.channel >= -1, "-1 or more")
        require(self, "vtln_warp", self.vtln_warp == 1, "1: only Kaldi's program warps features")
        require(self, "output_format", self.output_format == "kaldi", "kaldi")


@dataclass
class EmbeddingParts:
    vad: VadOptions | None = None
    selects_first: bool = False  # whether silence is dropped before the sliding mean is taken, or after
    least_speech: int = 1  # frames
    chunk_size: int = -1
    min_chunk_size: int = _VOSKS_LEAST_SPEECH
    mean: Path | None = None
    transform: Path | None = None


@dataclass
class Parts:
    """CMVN without `global_stats` is by speaker. `missing` names what is needed and was not found.

    `origins` says where a setting came from, by the name of its field.
    """

    folder: Folder
    frame_subsampling_factor: int = 1
    output_node: str = "output"
    looped_chunks: dict[str, int] = field(default_factory=dict)  # the chunk options of a looped run
    features: SpectralOptions | None = None
    features_config: Filename | None = None
    recording: RecordingOptions = field(default_factory=RecordingOptions)
    pitch: PitchOptions | None = None
    cmvn: CmvnOptions | None = None
    global_stats: Filename | None = None
    extractor: ExtractorFiles | None = None
    ivector_options: IvectorOptions = field(default_factory=IvectorOptions)
    embedding: EmbeddingParts | None = None
    origins: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    @property
    def dim(self) -> int:
        return sum(part.dim for part in (self.features, self.pitch) if part)

    def check_complete(self) -> None:
        if self.missing:
            whole = self.folder.whole()
            raise ThconvError(
                f"{self.folder.path} lacks {' and '.join(self.missing)}",
                advice=f"did you mean {whole}?" if whole else "",
            )


def find_parts(folder: Folder, nnet: Nnet, given: Overrides, with_ivectors: bool = True) -> Parts:
    """What is given wins, and the folder's own version of it is then not looked for."""
    if given.mfcc_config and given.fbank_config:
        raise ThconvError(f"give {Option('mfcc_config')} or {Option('fbank_config')}, not both")
    search = _Search(folder, nnet, given)
    search.features()
    if folder.layout.embeds:
        search.embedding()
    else:
        search.timing()
        search.cmvn()
        if with_ivectors and "ivector" in nnet.names_of("input-node"):
            search.extractor()
    _check_all_apply(folder, given)
    return search.parts


def is_chain(nnet: Nnet) -> bool:
    """Chain models list tuples where others list triples, and mostly keep their second output."""
    model = nnet.acoustic_model
    return "output-xent" in nnet.nodes or bool(model and b"<Tuples>" in model.transitions.data)


def _check_all_apply(folder: Folder, given: Overrides) -> None:
    for_embeddings = "vad", "vad_config", "chunk_size", "min_chunk_size"
    for_scores = (
        "extractor_dir",
        "ivector_extraction_config",
        "cmvn_config",
        "global_cmvn_stats",
        "frame_subsampling_factor",
    )
    for name in for_scores if folder.layout.embeds else for_embeddings:
        if getattr(given, name) != getattr(Overrides, name):
            raise ThconvError(
                f"{Option(name)} does not apply to {folder.path}, which is {folder.layout.title}"
            )


class _Search:
    """Each method fills in some of `parts`."""

    def __init__(self, folder: Folder, nnet: Nnet, given: Overrides) -> None:
        self._folder, self._layout, self._nnet, self._given = folder, folder.layout, nnet, given
        self.parts = Parts(folder, output_node=given.output_node)
        self._origins = self.parts.origins
        self._program = f"as in {self._layout.title}"
        config = self._layout.decoder_config and folder.first(self._layout.decoder_config)
        self._decoder = read_decoder_config(config, self._layout.names_parts) if config else {}

    def features(self) -> None:
        parts, given = self.parts, self._given
        pitch_config = given.pitch_config or self._folder.first(*self._layout.pitch)
        has_pitch = bool(pitch_config)
        if not has_pitch and "add_pitch" in self._decoder and self._decoder["add_pitch"].value(bool):
            has_pitch, pitch_config = True, self._named("online_pitch_config")

        def use(kind: str, config: Filename | None) -> None:
            options: type[SpectralOptions] = FbankOptions if kind == "fbank" else MfccOptions
            settings, parts.features_config = _settings(config), config
            of_recording = [one.name for one in fields(RecordingOptions)]
            parts.recording = from_settings(
                RecordingOptions, {name: settings[name] for name in of_recording if name in settings}
            )
            values = {"allow_downsample": True} if self._layout.downsamples else {}
            values |= {
                one.name: value
                for one in fields(options)
                if (value := getattr(given, one.name, None)) is not None
            }
            parts.features = from_settings(
                options, settings, (*of_recording, *_INERT_FEATURE_OPTIONS), **values
            )
            self._origins["features"] = _origin(config)
            if has_pitch:  # the tracker hears the samples once they are at the features' rate
                rate = parts.features.sample_frequency
                parts.pitch = from_settings(PitchOptions, _settings(pitch_config), sample_frequency=rate)
                self._origins["pitch"] = _origin(pitch_config)

        if given.mfcc_config or given.fbank_config:
            use("mfcc" if given.mfcc_config else "fbank", given.mfcc_config or given.fbank_config)
        elif self._layout.names_parts:
            kind = self._decoder.get("feature_type", Setting("mfcc", ""))
            if kind.text not in ("mfcc", "fbank"):
                raise kind.fault(f"thconv computes mfcc and fbank, not {kind.text}")
            use(kind.text, self._named(f"{kind.text}_config"))
        elif first := self._folder.first(*self._layout.features):
            wanted = self._nnet.nodes["input"].dim if "input" in self._nnet.nodes else 0
            for config in self._folder.files(*self._layout.features):
                use(config.stem, config)
                if parts.dim == wanted:
                    return
            use(first.stem, first)
        else:
            parts.missing.append(
                f"the features' options ({Option('mfcc_config')} or {Option('fbank_config')}, "
                f"such as the recipe's conf/mfcc{'' if self._layout.embeds else '_hires'}.conf)"
            )

    def timing(self) -> None:
        parts, name = self.parts, "frame_subsampling_factor"
        for option, least in (("frames_per_chunk", 1), ("extra_left_context_initial", 0)):
            if setting := self._decoder.get(option):
                parts.looped_chunks[option] = setting.between(least, MAX_CONTEXT)
                self._origins[option] = _origin(setting.config)
        if self._given.frame_subsampling_factor is not None:
            parts.frame_subsampling_factor, self._origins[name] = self._given.frame_subsampling_factor, GIVEN
        elif setting := next(
            filter(None, map(self._factor_in, self._folder.files(*self._layout.factor_files))), None
        ):
            parts.frame_subsampling_factor = setting.between(1, MAX_CONTEXT)
            self._origins[name] = _origin(setting.config)
        elif self._layout.factor:
            parts.frame_subsampling_factor, self._origins[name] = self._layout.factor, self._program
        elif is_chain(self._nnet):
            self._origins[name] = "but no file states that of this chain model"
            parts.missing.append(f"its chain model's frame subsampling factor (mostly {Option(name, 3)})")
        else:
            self._origins[name] = "as no file states another"

    def _factor_in(self, path: Path) -> Setting | None:
        if not path.suffix:
            return read_number(path)
        return (read_info(path) if path.name == "info.txt" else self._decoder).get("frame_subsampling_factor")

    def cmvn(self) -> None:
        folder, layout, given = self._folder, self._layout, self._given
        config = given.cmvn_config or self._named("cmvn_config") or folder.first(*layout.cmvn_opts)
        stats = given.global_cmvn_stats or folder.first(*layout.cmvn_stats)
        is_online = (config and layout.names_parts) or (
            layout.cmvn_opts and folder.first("{model}/online_cmvn")
        )
        if is_online and not stats:
            stats = (
                self._named("global_cmvn_stats")
                if layout.names_parts
                else folder.first("{model}/global_cmvn.stats")
            )
            if not stats:
                self.parts.missing.append(
                    f"the statistics for its online CMVN ({Option('global_cmvn_stats')})"
                )
        if not (config or stats):
            return
        settings = _settings(config)
        if inner := _named(settings.pop("config", None), folder.path):  # as in a recipe's cmvn_opts
            settings = read_settings(inner) | settings
        options = from_settings(CmvnOptions, settings)
        self.parts.cmvn, self.parts.global_stats = options if options.norm_means else None, stats
        self._origins["cmvn"] = _origin(config or stats)

    def extractor(self) -> None:
        parts, folder, layout, given = self.parts, self._folder, self._layout, self._given
        if layout.max_count is not None:
            parts.ivector_options = IvectorOptions(max_count=layout.max_count)
        self._origins["ivector_options"] = _origin(None) if layout.max_count is None else self._program
        if config := given.ivector_extraction_config:
            self._use_extraction_config(config, home_of(config), moved=False)
            return
        if numbers := folder.first(*layout.ivector_config):
            self._use_ivector_options(numbers, read_settings(numbers))
        if given.extractor_dir:
            self._use_extractor_in([Path(given.extractor_dir)], Path(given.extractor_dir))
        elif config := self._named("ivector_extraction_config"):
            self._use_extraction_config(config, folder.path, moved=True)
        else:
            places = [folder.place(name) for name in layout.extractor_dirs]
            own = (
                is_present(place / "final.ie") or (place != folder.path and place.is_dir())
                for place in places
            )
            if any(own):
                self._use_extractor_in(places, folder.path, layout.max_count is None)
            else:
                parts.missing.append(
                    f"the i-vector extractor ({Option('extractor_dir')}, such as exp/nnet3/extractor)"
                )

    def _use_ivector_options(self, config: Filename, settings: Settings) -> None:
        ignored = *ExtractorFiles._fields, *UNUSED_OPTIONS
        self.parts.ivector_options = from_settings(IvectorOptions, settings, ignored)
        self._origins["ivector_options"] = _origin(config)

    def _use_extraction_config(self, config: Filename, home: Path | None, moved: bool) -> None:
        settings = read_settings(config)
        self._use_ivector_options(config, settings)
        self.parts.extractor = ExtractorFiles(
            *(_named(settings.get(name), home, moved) or "" for name in ExtractorFiles._fields)
        )

    def _use_extractor_in(self, places: list[Path], home: Path, reads_marker: bool = True) -> None:
        def find(*names: str) -> Path | None:
            paths = (place / name for name in names for place in places)
            return next((member(path, home) for path in paths if is_present(path)), None)

        names = list(map(str, _EXTRACTOR_NAMES))
        files = [find(name, *["splice_opts"] * (name == "splice.conf")) for name in names]
        if absent := [name for name, file in zip(names, files, strict=True) if not file]:
            raise ThconvError(f"the extractor's folder {places[0]} lacks {', '.join(absent)}")
        self.parts.extractor = ExtractorFiles(*filter(None, files))
        if reads_marker and find("online_cmvn_iextractor"):
            self.parts.ivector_options = replace(self.parts.ivector_options, online_cmvn_iextractor=True)

    def embedding(self) -> None:
        parts, folder, given = self.parts, self._folder, self._given
        parts.embedding = found = EmbeddingParts()
        is_recipes = self._layout is XVECTOR
        if not given.vad:
            self._origins["vad"] = GIVEN
        elif config := given.vad_config or (
            is_recipes and folder.first(*(f"{place}/vad.conf" for place in RECIPE_CONFIGS))
        ):
            found.vad = from_settings(VadOptions, read_settings(config), ["omit_unvoiced_utts"])
            self._origins["vad"] = _origin(config)
        elif is_recipes:
            parts.missing.append(
                f"the options that tell speech from silence ({Option('vad_config')}, such as conf/vad.conf)"
            )
        else:
            found.vad, self._origins["vad"] = _RECIPES_VAD, "as in Kaldi's x-vector recipes"
        for name, file in (("chunk_size", "max_chunk_size"), ("min_chunk_size", "min_chunk_size")):
            if (size := getattr(given, name)) is not None:
                setattr(found, name, size)
            elif is_recipes and (path := folder.first(f"{{model}}/{file}")):
                setattr(found, name, read_number(path).between(1, 2**31 - 1))
            elif is_recipes:
                parts.missing.append(f"{file} ({Option(name)})")
        if not is_recipes:
            found.selects_first, found.least_speech = True, _VOSKS_LEAST_SPEECH
            found.mean, found.transform = (
                member(folder.place(name), folder.path) for name in ("mean.vec", "transform.mat")
            )
        elif given.output_node == "output":
            self._use_embedding_node()

    def _use_embedding_node(self) -> None:
        nodes = self._nnet.nodes
        if config := self._folder.first("{model}/extract.config"):
            self.parts.output_node, self._origins["output_node"] = (
                read_embedding_node(config),
                _origin(config),
            )
            if self.parts.output_node not in nodes:
                with unquoted(config):
                    raise ThconvError(
                        f"{config} names the node {self.parts.output_node}, which {self._nnet.name} lacks"
                    )
            return
        last = [nodes[name].component for name in nodes["output"].sources] if "output" in nodes else []
        if any(name and "Softmax" in self._nnet.components[name].type for name in last):
            self.parts.missing.append(
                f"extract.config, which names the embedding's node ({Option('output_node')})"
            )

    def _named(self, option: str) -> Path | None:
        return _named(self._decoder.get(option), self._folder.path)


def _named(setting: Setting | None, folder: Path | None, moved: bool = True) -> Path | None:
    if not (setting and setting.text):
        return None
    with unquoted(setting.config), located(setting.place):
        return named_file(setting.text, folder, moved=moved)


def _settings(config: Filename | None) -> dict[str, Setting]:
    return read_settings(config) if config else {}


def _origin(file: Filename | None) -> str:
    return f"from {file}" if file else "by Kaldi's defaults"
