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
