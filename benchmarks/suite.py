"""The layers that the convolution benchmarks run, on CPU and GPU alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import thconv_cli as thconv


@dataclass(frozen=True)
class Layer:
    """Heights are padded so that height_out = height / height_stride. Time is not padded."""

    name: str
    about: str
    filters_in: int
    filters_out: int
    height: int
    offsets: tuple[tuple[int, int], ...] = tuple((t, h) for t in (-1, 0, 1) for h in (-1, 0, 1))
    height_stride: int = 1
    time_stride: int = 1
    frames_out: int = 500
    images: int = 1

    @cached_property
    def model(self) -> thconv.ConvolutionModel:
        return thconv.ConvolutionModel.from_config(
            f"num-filters-in={self.filters_in} num-filters-out={self.filters_out} "
            f"height-in={self.height} height-out={-(-self.height // self.height_stride)} "
            f"height-subsample-out={self.height_stride} "
            f"offsets={';'.join(f'{t},{h}' for t, h in self.offsets)}"
        )

    @cached_property
    def computation(self) -> thconv.ConvolutionComputation:
        times_out = np.arange(self.frames_out) * self.time_stride
        times_in = np.arange(self.offsets[0][0], times_out[-1] + self.offsets[-1][0] + 1)
        return thconv.compile_plan(self.model, self._indexes(times_in), self._indexes(times_out)).computation

    def operands(self) -> tuple[np.ndarray, ...]:
        """Gaussian parameters, input and output derivative: the same in every process."""
        rng = np.random.default_rng(0)
        shapes = self.computation.params_shape, self.computation.input_shape, self.computation.output_shape
        return tuple(rng.standard_normal(shape, np.float32) for shape in shapes)

    def _indexes(self, times: np.ndarray) -> np.ndarray:
        return np.array([(n, t, 0) for n in range(self.images) for t in times])


class Dense:
    """A layer as other libraries see it: (image, filter, time, height) arrays, and a rectangle of weights
    with zeros for absent offsets. Unless `time_first`, the last two axes change places."""

    def __init__(self, layer: Layer, time_first: bool = True) -> None:
        self.layer = layer
        times, heights = np.array(layer.offsets).T
        dilation = int(np.gcd.reduce(times - times.min())) or 1
        self._taps = (times - times.min()) // dilation, heights - heights.min()
        self._frames_in = (layer.frames_out - 1) * layer.time_stride + np.ptp(times) + 1
        self.time_axis = 2 if time_first else 3
        self._axes = (0, 1, 2, 3) if time_first else (0, 1, 3, 2)
        pairs = (layer.time_stride, layer.height_stride), (0, -int(heights.min())), (dilation, 1)
        self.stride, self.padding, self.dilation = (pair if time_first else pair[::-1] for pair in pairs)

    def operands(self) -> tuple[np.ndarray, ...]:
        layer = self.layer
        params, x, dy = layer.operands()
        w = np.zeros((layer.filters_out, layer.filters_in, *(taps.max() + 1 for taps in self._taps)), "f")
        w[:, :, *self._taps] = params.reshape(layer.filters_out, -1, layer.filters_in).transpose(0, 2, 1)
        x = x.reshape(-1, layer.images, layer.time_stride, layer.height, layer.filters_in)
        x = x.transpose(1, 4, 0, 2, 3).reshape(layer.images, layer.filters_in, -1, layer.height)
        dy = dy.reshape(layer.frames_out, layer.images, -1, layer.filters_out).transpose(1, 3, 0, 2)
        arrays = w, x[:, :, : self._frames_in], dy
        return tuple(np.ascontiguousarray(array.transpose(self._axes)) for array in arrays)

    def output_rows(self, y: np.ndarray) -> np.ndarray:
        return y.transpose(self._axes).transpose(2, 0, 3, 1).reshape(self.layer.computation.output_shape)

    def input_rows(self, x: np.ndarray) -> np.ndarray:
        layer = self.layer
        x = np.pad(
            x.transpose(self._axes), [(0, 0), (0, 0), (0, -self._frames_in % layer.time_stride), (0, 0)]
        )
        x = x.reshape(layer.images, layer.filters_in, -1, layer.time_stride, layer.height)
        return x.transpose(2, 0, 3, 4, 1).reshape(layer.computation.input_shape)

    def params_matrix(self, w: np.ndarray) -> np.ndarray:
        return w.transpose(self._axes)[:, :, *self._taps].transpose(0, 2, 1).reshape(len(w), -1)

    def exact_results(self) -> dict[str, np.ndarray]:
        """The three passes by their definition, in float64 and in Kaldi's layout."""
        w, x, dy = (array.astype(np.float64) for array in self.operands())
        sizes = x.shape[2:]
        x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in self.padding)])
        y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
        for tap in np.ndindex(w.shape[2:]):
            geometry = zip(tap, self.dilation, self.stride, y.shape[2:], strict=True)
            read = ..., *(slice(i * gap, i * gap + step * count, step) for i, gap, step, count in geometry)
            y += np.einsum("nfab,gf->ngab", x[read], w[..., *tap], optimize=True)
            dx[read] += np.einsum("ngab,gf->nfab", dy, w[..., *tap], optimize=True)
            dw[..., *tap] = np.einsum("ngab,nfab->gf", dy, x[read], optimize=True)
        dx = dx[..., *(slice(pad, pad + size) for pad, size in zip(self.padding, sizes, strict=True))]
        results = self.output_rows(y), self.input_rows(dx), self.params_matrix(dw)
        return dict(zip(PASSES, results, strict=True))


def relative_error(result: np.ndarray, exact: np.ndarray) -> float:
    return float(np.abs(result - exact).max() / np.abs(exact).max())


PASSES = "forward", "backward-data", "backward-params"
CROSS = ((-3, 0), (0, -1), (0, 0), (0, 1), (3, 0))

SUITE = [
    Layer("L1", "6→64, height 40", 6, 64, 40),
    Layer("L2", "64→64, height 40", 64, 64, 40),
    Layer("L3", "64→128, height 40→20", 64, 128, 40, height_stride=2),
    Layer("L4", "128→128, height 20", 128, 128, 20),
    Layer("L5", "256→256, height 10", 256, 256, 10),
    Layer("L6", "as L4, 32 images of 50", 128, 128, 20, frames_out=50, images=32),
    Layer("L7", "as L5, every 3rd frame", 256, 256, 10, time_stride=3, frames_out=170),
    Layer("L8", "1536→160, times -3,0", 1536, 160, 1, offsets=((-3, 0), (0, 0))),
    Layer("L9", "1x1, 256→128, height 20", 256, 128, 20, offsets=((0, 0),)),
    Layer("L10", "as L2, 4 frames", 64, 64, 40, frames_out=4),
    Layer("L11", "32→32, height 40, cross", 32, 32, 40, offsets=CROSS),
]

# Sizes that suit no tile or vector. They are not part of the suite's means.
AWKWARD = [
    Layer("A1", "48→48, height 23", 48, 48, 23),
    Layer("A2", "100→100, height 13", 100, 100, 13),
    Layer("A3", "48→100, height 23→12", 48, 100, 23, height_stride=2),
]

LAYERS = {layer.name: layer for layer in SUITE + AWKWARD}
