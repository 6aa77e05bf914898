"""What callers hand in as samples: arrays on the 16-bit scale, or bytes of 16-bit PCM cut anywhere."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_real
from ..errors import ThconvError
from ..formats.waves import format_of

Samples: TypeAlias = ArrayLike | bytes | bytearray | memoryview

FULL_SCALE = 32768
LOUDEST = 32 * FULL_SCALE  # floats may overshoot, after mixing or a lossy codec
FAINT = 2  # fractions that all stay below this look like floats within -1 to 1, with such an overshoot

_SECONDS_OF_DOUBT = 0.5
_NOTHING = np.zeros(0, np.float32)
_SCALE = "samples must be on the 16-bit scale, -32768 to 32767"


class Intake(NamedTuple):
    """What a stream remembers in order to read its next samples.

    Faint fractions are either a fade-in or audio on the wrong scale. So until a louder sample has shown the
    scale, they are held back, and no row is made of them.
    """

    has_begun: bool = False
    odd_byte: bytes = b""
    knows_scale: bool = False
    doubtful: np.ndarray = _NOTHING

    def take(self, samples: Samples, rate: float, last: bool) -> tuple[np.ndarray, "Intake"]:
        """The samples that can be used now, as a vector of numbers, and the state after them."""
        values, odd_byte = self._from_bytes(samples) if _are_bytes(samples) else self._from_array(samples)
        has_begun = self.has_begun or bool(len(values) or odd_byte)
        if self.knows_scale and values.dtype == np.int16:
            return values, Intake(True, odd_byte, True)
        knows_scale = _peak(values) >= FAINT or self.knows_scale
        if len(self.doubtful):
            values = np.concatenate([self.doubtful, values], dtype=np.float32)
        if knows_scale or not (values % 1).any():
            return values, Intake(has_begun, odd_byte, knows_scale)
        if last or np.count_nonzero(values) > _SECONDS_OF_DOUBT * rate or _were_divided(values):
            raise ThconvError(
                f"the samples look like floats within -1 to 1, but {_SCALE}", advice="multiply them by 32768"
            )
        first = int(np.argmax(values % 1 != 0))
        return values[:first], Intake(True, odd_byte, False, values[first:].astype(np.float32))

    def _from_bytes(self, samples: Samples) -> tuple[np.ndarray, bytes]:
        data = self.odd_byte + bytes(samples)  # type: ignore[arg-type]
        if not self.has_begun and (name := format_of(data)):
            raise ThconvError(
                f"the bytes are the start of a file in the format {name}, not bare 16-bit PCM",
                advice="decode it first, as with soundfile.read(file, dtype='int16')",
            )
        return np.frombuffer(data, "<i2", len(data) // 2), data[len(data) // 2 * 2 :]

    def _from_array(self, samples: Samples) -> tuple[np.ndarray, bytes]:
        values = as_real("the samples", samples)
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise ThconvError(f"the samples have the shape {values.shape}, but must be a vector: one channel")
        if self.odd_byte and len(values):
            raise ThconvError("the bytes before these samples ended halfway through a sample of 16-bit PCM")
        return values.ravel(), self.odd_byte


def _are_bytes(samples: Samples) -> bool:
    if isinstance(samples, memoryview):
        return samples.itemsize == 1
    return isinstance(samples, bytes | bytearray)


def _peak(values: np.ndarray) -> float:
    """The greatest magnitude, which must suit the 16-bit scale."""
    peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if not np.isfinite(peak):
        raise ThconvError("the samples hold NaN or infinity")
    if peak and (values.dtype.kind == "u" or values.itemsize == 1):
        raise ThconvError(
            f"the samples have the type {values.dtype}, but {_SCALE}",
            advice="give int16 or floats, or give 16-bit PCM as bytes",
        )
    if peak > (LOUDEST if values.dtype.kind == "f" else FULL_SCALE):
        raise ThconvError(
            f"the samples reach {peak:g}, but {_SCALE}",
            advice="divide 32-bit PCM by 65536, and 24-bit PCM by 256",
        )
    return peak


def _were_divided(values: np.ndarray) -> bool:
    """Whether these are whole numbers over 32768. A few may be so by chance, and so may plain averages."""
    values = values.astype(np.float64)
    return int(np.count_nonzero(values * 16 % 1)) >= 8 and not (values * FULL_SCALE % 1).any()
