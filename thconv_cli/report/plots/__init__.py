"""Reports as pictures. matplotlib is imported only once one is asked for."""

import warnings
from importlib import import_module
from io import BytesIO
from pathlib import PurePath

from ...errors import ThconvError
from ...formats.streams import open_output
from ...nnet3.nnet import Nnet
from ..facts import Facts
from ..model import ModelFacts
from ..plan import PlanFacts, example_facts
from ..text import title
from ..topology import boxes_of
from ..wording import shortened

_FORMATS = ("png", "svg", "pdf")
_MOST_SOURCE_CHARACTERS = 48
_STYLE = {
    "text.parse_math": False,  # a name may hold $ or \
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-6, 11),  # any 32-bit time in full
    "legend.frameon": False,
    "savefig.dpi": 110,
}


def check_can_plot(filename: str) -> None:
    """Refuse before any work is done."""
    if _format_of(filename) not in _FORMATS:
        raise ThconvError(
            f"cannot tell the format of the plot {filename}: end its name in .png, .svg or .pdf"
        )
    try:
        import_module("matplotlib")
    except ImportError as error:
        raise ThconvError(f"a plot needs matplotlib ({error}): pip install 'thconv[plot]'") from None


def save_plot(facts: Facts, source: str, filename: str, nnet: Nnet | None = None) -> None:
    """Given the network that the facts are of, its topology is drawn beside them."""
    from matplotlib import style

    from .convolution import draw_plan
    from .layers import draw_layers

    heading = title(facts, shortened(source, _MOST_SOURCE_CHARACTERS))
    if isinstance(facts, ModelFacts):
        facts, heading = example_facts(facts), f"{heading}, on an example grid"
    picture = BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure = (
            draw_plan(facts)
            if isinstance(facts, PlanFacts)
            else draw_layers(facts, boxes_of(nnet) if nnet else ())
        )
        figure.suptitle(heading, x=0.01, ha="left", fontsize=12, fontweight="bold")
        figure.savefig(picture, format=_format_of(filename))
    with open_output(filename) as output:
        output.write(picture.getvalue())


def _format_of(filename: str) -> str:
    return PurePath(filename).suffix.removeprefix(".").lower()
