"""Where each kind of model folder keeps its parts, and how its own program runs them.

Names are relative to the folder. `{model}` stands for the folder that holds the network, and `{recipe}` for
the one above `exp`, if the network lies there. Of several names the first that exists is taken.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import ThconvError
from ..formats.folders import is_present, member, parent_of
from ..formats.names import Filename
from ..formats.signatures import about_folder
from ..formats.tokens import open_reader
from ..nnet3.nnet import Nnet
from ..records import Value

_FACTOR_FILES = ("{model}/frame_subsampling_factor", "frame_subsampling_factor", "init/info.txt")


class Layout(Value):
    name: str
    title: str
    features: tuple[str, ...] = ()  # of these the first that fits the network is taken
    pitch: tuple[str, ...] = ()
    decoder_config: str = ""  # the options of its decoder
    names_parts: bool = False  # whether those say where the features, CMVN and the extractor are
    factor_files: tuple[str, ...] = _FACTOR_FILES
    factor: int | None = None  # that of its program, if no file states one
    cmvn_opts: tuple[str, ...] = ()  # as training leaves it: by speaker, or online beside a file online_cmvn
    cmvn_stats: tuple[str, ...] = ()  # if it is there, the input has online CMVN
    extractor_dirs: tuple[str, ...] = ()  # where each of the extractor's files is looked for
    ivector_config: tuple[str, ...] = ()  # its numbers hold, but not its paths
    max_count: float | None = None  # if its program sets this, and leaves all other i-vector options alone
    is_online: bool = False  # whether its program is looped, and computes features as the audio comes
    downsamples: bool = False  # whatever the features' config says
    embeds: bool = False  # whether it gives one vector for a recording


def _within(folders: tuple[str, ...], *names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names for folder in folders)


_HIRES_FIRST = _within((".", "conf"), "mfcc_hires.conf", "mfcc.conf", "fbank.conf")
RECIPE_CONFIGS = ("{model}", "{model}/conf", "conf", "{recipe}/conf")

PLAIN = Layout(
    "plain",
    "a plain experiment folder",
    _HIRES_FIRST,
    cmvn_opts=("{model}/cmvn_opts",),
    extractor_dirs=(".",),
)
CHAIN2 = replace(PLAIN, name="chain2", title="a chain2 experiment folder")
ONLINE = Layout(
    "online",
    "Kaldi's online layout",
    decoder_config="conf/online.conf",
    names_parts=True,
    factor_files=(*_FACTOR_FILES, "conf/online.conf"),
    is_online=True,
)
VOSK = Layout(
    "vosk",
    "Vosk's layout",
    _within(("conf", "."), "mfcc.conf", "fbank.conf", "mfcc_hires.conf"),
    _within(("conf", "."), "pitch.conf"),
    decoder_config="conf/model.conf",
    factor_files=("conf/model.conf", *_FACTOR_FILES),
    cmvn_stats=("{model}/global_cmvn.stats",),
    extractor_dirs=("ivector",),
    max_count=100.0,
    is_online=True,
    downsamples=True,
)
OLD_VOSK = replace(
    VOSK,
    title="Vosk's old, flat layout",
    features=_within((".", "conf"), "mfcc.conf", "fbank.conf", "mfcc_hires.conf"),
    factor=3,
)
ZAMIA = Layout(
    "zamia",
    "Zamia's layout",
    _HIRES_FIRST,
    cmvn_opts=("{model}/cmvn_opts",),
    extractor_dirs=("extractor", "conf", "ivectors_test_hires/conf"),
    max_count=0.0,
    is_online=True,
)
ACTIVE_GRAMMAR = Layout(
    "active-grammar",
    "kaldi-active-grammar's layout",
    _HIRES_FIRST,
    factor=3,
    extractor_dirs=("ivector_extractor", ".", "conf"),
    ivector_config=_within((".", "conf"), "ivector_extractor.conf"),
    is_online=True,
)
XVECTOR = Layout(
    "xvector", "an x-vector recipe's layout", _within(RECIPE_CONFIGS, "mfcc.conf", "fbank.conf"), embeds=True
)
VOSK_SPEAKER = Layout(
    "vosk-speaker", "Vosk's speaker layout", ("mfcc.conf",), is_online=True, downsamples=True, embeds=True
)

# The network, then what else must be there. The first row that fits decides, so leftovers do not mislead.
_SIGNS = (
    ("am/final.mdl conf/model.conf", VOSK),
    ("final.mdl mfcc.conf ivector", OLD_VOSK),
    ("final.mdl conf/online.conf", ONLINE),
    ("am/final.mdl ivector", VOSK),
    ("am/final.mdl conf/online.conf", ONLINE),
    ("am/final.mdl", VOSK),
    ("final.mdl conf/model.conf", VOSK),
    ("final.mdl ivector_extractor.conf", ACTIVE_GRAMMAR),
    ("final.mdl KAG_VERSION", ACTIVE_GRAMMAR),
    ("final.mdl init/info.txt", CHAIN2),
    ("final.mdl cmvn_opts", PLAIN),
    ("final.mdl final.ie", PLAIN),  # its global_cmvn.stats is the extractor's
    ("final.mdl mfcc.conf", OLD_VOSK),
    ("final.mdl", PLAIN),
    ("model/final.mdl conf/mfcc_hires.conf", ZAMIA),
    ("model/final.mdl ivectors_test_hires", ZAMIA),
    ("final.ext.raw", VOSK_SPEAKER),
    ("final.raw extract.config", XVECTOR),
    ("final.raw min_chunk_size", XVECTOR),
    ("final.raw vad.conf", XVECTOR),
    ("final.raw conf/online.conf", ONLINE),
    ("final.raw conf/model.conf", VOSK),
    ("final.raw", PLAIN),
)
_XVECTORS_OF_A_RECIPE = "exp/*/extract.config"


class Folder(Value):
    """A model folder whose layout is known."""

    path: Path
    layout: Layout
    model_name: str

    @property
    def model(self) -> Path:
        return member(self.path / self.model_name, self.path)

    def read_nnet(self) -> Nnet:
        with open_reader(self.model) as reader:
            return Nnet.read(reader)

    def place(self, name: str) -> Path:
        """Where a name of the layout leads."""
        beside = (self.path / self.model_name).parent
        in_recipe = Path(os.path.abspath(beside)).parent.name == "exp"
        first, _, rest = name.partition("/")
        start = {"{model}": beside, "{recipe}": parent_of(parent_of(beside)) if in_recipe else self.path}
        return start[first] / rest if first in start else self.path / name

    def files(self, *names: str) -> Iterator[Path]:
        """Those that exist, ready to be opened."""
        return (member(path, self.path) for path in map(self.place, names) if is_present(path))

    def first(self, *names: str) -> Path | None:
        return next(self.files(*names), None)

    def whole(self) -> Path | None:
        """The folder above, if this is only the part of it that holds the network, such as Vosk's `am`."""
        above = recognise(parent_of(self.path))
        holds_it = above and os.path.abspath(above.place("{model}")) == os.path.abspath(self.path)
        return above.path if above and holds_it else None


def recognise(path: Filename) -> Folder | None:
    path = Path(path)
    for names, layout in _SIGNS:
        if all(os.path.lexists(path / name) for name in names.split()):
            return Folder(path, layout, names.split()[0])
    found = sorted(
        one.parent for one in path.glob(_XVECTORS_OF_A_RECIPE) if os.path.lexists(one.with_name("final.raw"))
    )
    if len(found) > 1:
        raise ThconvError(f"{path} holds several networks", advice=f"give {' or '.join(map(str, found))}")
    return Folder(path, XVECTOR, str(found[0].relative_to(path) / "final.raw")) if found else None


def find_folder(name: Filename) -> Folder:
    path = Path(name)
    if not is_present(path):
        raise ThconvError(f"the model folder {path} does not exist")
    if not path.is_dir():
        holder = recognise(path.parent)
        wanted = f"its folder, {holder.whole() or holder.path}" if holder else "the model's folder, unpacked"
        raise ThconvError(f"the model folder {path} is a file", advice=f"give {wanted}")
    if folder := recognise(path):
        return folder
    for part in ("am", "model"):
        is_present(path / part)  # it names a link to nothing
    models = ", ".join(dict.fromkeys(names.split()[0] for names, _ in _SIGNS))
    inner = next(filter(recognise, filter(os.path.isdir, sorted(path.iterdir()))), None)
    advice = f"did you mean {inner}?" if inner else about_folder(path).removeprefix("; ")
    raise ThconvError(
        f"{path} is no model folder: it has none of {models} in a known layout",
        advice=advice,
        kind="no layout",
    )
