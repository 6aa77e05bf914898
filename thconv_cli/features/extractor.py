"""An online i-vector extractor: its options and its six files, as the tables that extraction needs.

D is the features' dimension, K the projected one, G the number of Gaussians and I the i-vector's dimension.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from ..errors import ThconvError
from ..formats.matrices import Kind
from ..formats.names import Filename, parse_input
from ..formats.tokens import Reader, load_array, load_one
from .cmvn import CmvnOptions, read_stats
from .settings import from_settings, option, read_settings, require, spelt
from .solver import Affine, Terms

UNUSED_OPTIONS = "use_most_recent_ivector", "greedy_ivector_extractor"  # Kaldi's program too ignores them
_MOST_CONTEXT = 1000


class ExtractorFiles(NamedTuple):
    lda_matrix: Filename
    global_cmvn_stats: Filename
    diag_ubm: Filename
    ivector_extractor: Filename
    cmvn_config: Filename
    splice_config: Filename


@dataclass(frozen=True)
class IvectorOptions:
    ivector_period: int = option(10, "How many frames each i-vector stands for.")
    num_gselect: int = option(5, "The most Gaussians that a frame counts for.")
    min_post: float = option(0.025, "Drop a frame's Gaussians whose posterior is below this.")
    posterior_scale: float = option(0.1, "The weight of a frame in the statistics.")
    max_count: float = option(0.0, "Past this count of statistics, the prior grows with the data; 0 is off.")
    max_remembered_frames: float = option(
        1000.0, "The most frames' statistics that a speaker's next utterance inherits."
    )
    online_cmvn_iextractor: bool = option(False, "Gather statistics of normalized features, not raw ones.")

    def __post_init__(self) -> None:
        for name in ("ivector_period", "num_gselect"):
            require(self, name, 1 <= getattr(self, name) < 2**31, "1 or more")
        for name in ("max_count", "max_remembered_frames"):
            require(self, name, getattr(self, name) >= 0, "0 or more")
        require(self, "min_post", 0 <= self.min_post < 0.5, "from 0 to below 0.5")
        require(self, "posterior_scale", 0 < self.posterior_scale <= 1, "above 0, and 1 at most")


@dataclass(frozen=True)
class SpliceOptions:
    left_context: int = 4
    right_context: int = 4

    def __post_init__(self) -> None:
        for one in fields(self):
            require(self, one.name, 0 <= getattr(self, one.name) <= _MOST_CONTEXT, f"0 to {_MOST_CONTEXT}")


class Extractor:
    """It holds no state of any utterance.

    `projection` maps spliced frames to z, and `gaussians` maps [z, z * z] to log-likelihoods.
    """

    def __init__(self, files: ExtractorFiles, options: IvectorOptions) -> None:
        if missing := [spelt(name) for name, value in files._asdict().items() if not value]:
            raise ThconvError(
                f"the extractor lacks {', '.join(missing)}; an ivector_extractor.conf usually sets all six"
            )
        self.files, self.options = files, options
        self.cmvn = from_settings(CmvnOptions, read_settings(files.cmvn_config))
        self.splice = from_settings(SpliceOptions, read_settings(files.splice_config))
        self.global_stats = read_stats(files.global_cmvn_stats)
        self.feature_dim = len(self.global_stats) // 2
        self.cmvn.skipped(self.feature_dim)

        lda = load_finite(files.lda_matrix).astype(np.float64)
        num_frames = self.splice.left_context + 1 + self.splice.right_context
        if lda.shape[1] - (width := num_frames * self.feature_dim) not in (0, 1):
            raise ThconvError(
                f"{files.lda_matrix} has {lda.shape[1]} columns, but {files.splice_config} splices "
                f"{num_frames} frames, and {files.global_cmvn_stats} is for {self.feature_dim} columns: "
                f"that needs {width}"
            )
        constants, gaussians = load_one(files.diag_ubm, _read_ubm)
        linear, quadratic, prior_offset = load_one(files.ivector_extractor, _read_extractor)
        self.num_gaussians, projected, self.dim = linear.shape
        if gaussians.shape != (2 * projected, self.num_gaussians) or len(lda) != projected:
            raise ThconvError(
                f"{files.ivector_extractor} has {self.num_gaussians} Gaussians of dimension {projected}, but "
                f"{files.diag_ubm} has {len(constants)} of dimension {len(gaussians) // 2}, and "
                f"{files.lda_matrix} has {len(lda)} rows. Are they of one extractor?"
            )
        self.projection = Affine.of(lda[:, :width].T, lda[:, width:].sum(1))
        self.gaussians = Affine.of(gaussians, constants)
        sizes = self.num_gaussians, projected, self.dim, min(options.num_gselect, self.num_gaussians)
        self.terms = Terms(linear, quadratic, *sizes, prior_offset, options.max_count)


def load_finite(rxfilename: Filename, kind: Kind = "matrix") -> np.ndarray:
    array = load_array(rxfilename, kind)
    _check_finite(parse_input(rxfilename).shown, array)
    return array


def _check_finite(name: str, *arrays: np.ndarray | float) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ThconvError(f"{name} holds NaN or infinity, so it is damaged")


def _read_ubm(reader: Reader) -> tuple[np.ndarray, np.ndarray]:
    """As in Kaldi, the constants are derived anew from the rest."""
    reader.expect("<DiagGMM>")
    if reader.accept("<GCONSTS>"):
        reader.read_vector()
    reader.expect("<WEIGHTS>")
    weights = reader.read_doubles("vector")
    reader.expect("<MEANS_INVVARS>")
    scaled_means = reader.read_doubles("matrix")
    reader.expect("<INV_VARS>")
    precisions = reader.read_doubles("matrix")
    reader.expect("</DiagGMM>")
    _check_finite(reader.name, weights, scaled_means, precisions)
    is_whole = scaled_means.shape == precisions.shape and len(weights) == len(precisions)
    if not (is_whole and (precisions > 0).all() and (weights >= 0).all() and weights.any()):
        raise reader.error("expected a weight, a mean and positive variances for each Gaussian")
    with np.errstate(divide="ignore"):
        constants = np.log(weights) + 0.5 * (np.log(precisions) - scaled_means**2 / precisions).sum(1)
    return constants, np.vstack([scaled_means.T, -0.5 * precisions.T])


def _read_extractor(reader: Reader) -> tuple[np.ndarray, np.ndarray, float]:
    for token in ("<IvectorExtractor>", "<w>"):
        reader.expect(token)
    if reader.read_doubles("matrix").size:
        raise reader.error("its weights depend on the i-vector, which online extraction does not allow")
    reader.expect("<w_vec>")
    reader.read_doubles("vector")
    reader.expect("<M>")
    means = [reader.read_doubles("matrix") for _ in range(reader.read_int())]
    if len({mean.shape for mean in means}) != 1 or not means[0].size:
        raise reader.error("expected a matrix of one shape for each Gaussian")
    reader.expect("<SigmaInv>")
    lower = np.flatnonzero(np.tri(means[0].shape[1]))
    linear = np.empty((len(means), *means[0].shape), np.float32)
    quadratic = np.empty((len(means), len(lower)), np.float32)
    for g, mean in enumerate(means):
        if len(precision := reader.read_packed()) != len(mean):
            raise reader.error(f"expected a covariance of dimension {len(mean)}, found {len(precision)}")
        linear[g] = product = precision @ mean
        quadratic[g] = (mean.T @ product).take(lower)
    reader.expect("<IvectorOffset>")
    prior_offset = reader.read_float(double=True)
    reader.expect("</IvectorExtractor>")
    _check_finite(reader.name, linear, quadratic, prior_offset)
    return linear, quadratic, prior_offset
