"""Where a model folder keeps its parts, in Kaldi's online layout, in Vosk's, or as training left it."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from ..errors import ThconvError, located
from ..features.cmvn import CmvnOptions
from ..features.extractor import UNUSED_OPTIONS, ExtractorFiles, IvectorOptions
from ..features.pitch import PitchOptions
from ..features.settings import Setting, from_settings, read_settings
from ..features.spectral import FbankOptions, MfccOptions, SpectralOptions
from ..formats.folders import home_of, is_present, member, named_file, unquoted
from ..formats.names import Filename
from ..formats.signatures import about_folder

# Options of Kaldi's feature programs that leave the features as they are.
INERT_FEATURE_OPTIONS = ("vtln_low", "vtln_high", "debug_mel", "max_feature_vectors")

_MODELS = ("am/final.mdl", "final.mdl", "final.raw")
_VOSK_MAX_COUNT = 100.0
_OLD_VOSK_SUBSAMPLING = 3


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
    dither: float | None = None
    allow_downsample: bool | None = None
    allow_upsample: bool | None = None


@dataclass
class Parts:
    """What was found: perhaps no features, or no extractor. CMVN without `global_stats` is by speaker."""

    folder: Path
    layout: str
    model: Path
    frame_subsampling_factor: int = 1
    features: SpectralOptions | None = None
    features_config: Filename | None = None
    pitch: PitchOptions | None = None
    cmvn: CmvnOptions | None = None
    global_stats: Filename | None = None
    extractor: ExtractorFiles | None = None
    ivector_options: IvectorOptions = field(default_factory=IvectorOptions)


def find_model(folder: Filename) -> Path | None:
    return _first(Path(folder), *_MODELS)


def find_parts(folder: Filename, given: Overrides) -> Parts:
    folder = Path(folder)
    if not folder.is_dir():
        what = "is a file; give the folder that holds the model" if folder.exists() else "does not exist"
        raise ThconvError(f"the model folder {folder} {what}")
    if not (model := find_model(folder)):
        advice = about_folder(folder)
        if inner := next(filter(find_model, sorted(folder.iterdir())), None):
            advice = f"; did you mean {inner}?"
        raise ThconvError(f"{folder} is no model folder: it has none of {', '.join(_MODELS)}{advice}")
    if given.mfcc_config and given.fbank_config:
        raise ThconvError("give --mfcc-config or --fbank-config, not both")
    if (folder / "conf/online.conf").is_file():
        parts = _online(Parts(folder, "online", model), given)
    elif model.parent != folder or _first(folder, "conf/model.conf") or _is_old_vosk(folder):
        parts = _vosk(Parts(folder, "vosk", model), given)
    else:
        parts = _plain(Parts(folder, "plain", model), given)
    if given.frame_subsampling_factor is not None:
        parts.frame_subsampling_factor = given.frame_subsampling_factor
    elif path := _first(folder, "frame_subsampling_factor"):
        text = path.read_text("utf-8-sig", "replace").strip()[:40]
        parts.frame_subsampling_factor = Setting(text, str(path), path).value(int)
    if given.ivector_extraction_config:
        _use_extraction_config(parts, given.ivector_extraction_config, None)
    elif given.extractor_dir:
        _use_extractor_dir(parts, Path(given.extractor_dir), Path(given.extractor_dir))
    return parts


def _is_old_vosk(folder: Path) -> bool:
    """An experiment folder into which someone has copied mfcc.conf is not one."""
    return bool(_first(folder, "mfcc.conf")) and not _first(folder, "cmvn_opts", "frame_subsampling_factor")


def _online(parts: Parts, given: Overrides) -> Parts:
    settings = read_settings(member(parts.folder / "conf/online.conf", parts.folder))

    def path(name: str) -> Path | None:
        return _named(settings.get(name), parts.folder)

    kind = settings.get("feature_type", Setting("mfcc", ""))
    if kind.text not in ("mfcc", "fbank") and not (given.mfcc_config or given.fbank_config):
        raise kind.fault(f"thconv computes mfcc and fbank, not {kind.text}")
    _use_features(
        parts, given, kind.text, given.mfcc_config or given.fbank_config or path(f"{kind.text}_config")
    )
    if given.pitch_config or ("add_pitch" in settings and settings["add_pitch"].value(bool)):
        _use_pitch(parts, given.pitch_config or path("online_pitch_config"))
    if given.global_cmvn_stats or given.cmvn_config or path("cmvn_config"):
        _use_cmvn(
            parts,
            given.cmvn_config or path("cmvn_config"),
            given.global_cmvn_stats or path("global_cmvn_stats"),
        )
        if not parts.global_stats:
            raise ThconvError(f"{parts.folder} has online CMVN, but no statistics: give --global-cmvn-stats")
    if not (given.extractor_dir or given.ivector_extraction_config) and (
        config := path("ivector_extraction_config")
    ):
        _use_extraction_config(parts, config, parts.folder)
    if "frame_subsampling_factor" in settings:
        parts.frame_subsampling_factor = settings["frame_subsampling_factor"].value(int)
    return parts


def _vosk(parts: Parts, given: Overrides) -> Parts:
    folder = parts.folder
    if config := _first(folder, "conf/model.conf"):
        factor = read_settings(config).get("frame_subsampling_factor")
        parts.frame_subsampling_factor = factor.value(int) if factor else 1
    elif parts.model.parent == folder:
        parts.frame_subsampling_factor = _OLD_VOSK_SUBSAMPLING
    if given.allow_downsample is None:
        given = replace(given, allow_downsample=True)
    _use_features_at(
        parts, given, _first(folder, "conf/mfcc.conf", "conf/fbank.conf", "mfcc.conf", "fbank.conf")
    )
    if pitch := given.pitch_config or _first(folder, "conf/pitch.conf", "pitch.conf"):
        _use_pitch(parts, pitch)
    stats = given.global_cmvn_stats or _first(
        folder, str(parts.model.relative_to(folder).with_name("global_cmvn.stats"))
    )
    if stats or given.cmvn_config:
        _use_cmvn(parts, given.cmvn_config, stats)
    parts.ivector_options = IvectorOptions(max_count=_VOSK_MAX_COUNT)
    if (folder / "ivector").is_dir() and not (given.extractor_dir or given.ivector_extraction_config):
        _use_extractor_dir(parts, folder / "ivector", folder)
    return parts


def _plain(parts: Parts, given: Overrides) -> Parts:
    _use_features_at(parts, given, None)
    if given.pitch_config:
        _use_pitch(parts, given.pitch_config)
    stats = given.global_cmvn_stats or (
        _first(parts.folder, "online_cmvn") and member(parts.folder / "global_cmvn.stats", parts.folder)
    )
    config = given.cmvn_config or _first(parts.folder, "cmvn_opts")
    if stats or config:
        _use_cmvn(parts, config, stats)
    return parts


def _use_features_at(parts: Parts, given: Overrides, config: Path | None) -> None:
    if config or given.mfcc_config or given.fbank_config:
        _use_features(parts, given, config.stem if config else "", config)


def _use_features(parts: Parts, given: Overrides, kind: str, config: Filename | None) -> None:
    if given.mfcc_config or given.fbank_config:
        kind, config = ("mfcc", given.mfcc_config) if given.mfcc_config else ("fbank", given.fbank_config)
    options: type[SpectralOptions] = MfccOptions if kind == "mfcc" else FbankOptions
    values = {
        one.name: value for one in fields(options) if (value := getattr(given, one.name, None)) is not None
    }
    parts.features = from_settings(options, _settings(config), INERT_FEATURE_OPTIONS, **values)
    parts.features_config = config


def _use_pitch(parts: Parts, config: Filename | None) -> None:
    """The tracker hears the samples once they are at the features' rate."""
    rate = {"sample_frequency": parts.features.sample_frequency} if parts.features else {}
    parts.pitch = from_settings(PitchOptions, _settings(config), (), **rate)


def _use_cmvn(parts: Parts, config: Filename | None, stats: Filename | None) -> None:
    settings = _settings(config)
    if path := _named(settings.pop("config", None), parts.folder):  # as in a recipe's cmvn_opts
        settings = read_settings(path) | settings
    options = from_settings(CmvnOptions, settings)
    parts.cmvn, parts.global_stats = options if options.norm_means else None, stats


def _use_extraction_config(parts: Parts, config: Filename, folder: Path | None) -> None:
    """Without `folder`, the config's paths come first, and then the folder that it seems to belong to."""
    settings = read_settings(config)
    home = folder or home_of(config)
    parts.extractor = ExtractorFiles(
        *(_named(settings.get(name), home, bool(folder)) or "" for name in ExtractorFiles._fields)
    )
    parts.ivector_options = from_settings(
        IvectorOptions, settings, (*ExtractorFiles._fields, *UNUSED_OPTIONS)
    )


def _use_extractor_dir(parts: Parts, folder: Path, home: Path) -> None:
    splice = _first(folder, "splice.conf") or folder / "splice_opts"
    names = "final.mat", "global_cmvn.stats", "final.dubm", "final.ie", "online_cmvn.conf", splice.name
    if missing := [name for name in names if not _first(folder, name)]:
        raise ThconvError(f"the extractor's folder {folder} lacks {', '.join(missing)}")
    parts.extractor = ExtractorFiles(*(member(folder / name, home) for name in names))
    if _first(folder, "online_cmvn_iextractor"):
        parts.ivector_options = replace(parts.ivector_options, online_cmvn_iextractor=True)


def _named(setting: Setting | None, folder: Path | None, moved: bool = True) -> Path | None:
    if not (setting and setting.text):
        return None
    with unquoted(setting.config), located(setting.place):
        return named_file(setting.text, folder, moved=moved)


def _settings(config: Filename | None) -> dict[str, Setting]:
    return read_settings(config) if config else {}


def _first(folder: Path, *names: str) -> Path | None:
    return next((member(folder / name, folder) for name in names if is_present(folder / name)), None)
