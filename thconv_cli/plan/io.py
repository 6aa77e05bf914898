"""The regular grids of times and images that a computation reads and writes."""

from dataclasses import astuple, dataclass

from ..errors import ThconvError, located
from ..formats.limits import MAX_ROWS, check_limit
from ..formats.tokens import Reader, Writer
from .limits import INT32_MAX


@dataclass(frozen=True)
class ConvolutionComputationIo:
    """Each of `num_images` images, an (n, x) pair, has the same evenly spaced times.

    A step may be 0 where there is only one time. Output rows go by time, then image. Input rows go by
    block of `reorder_t_in` times, then image, then time within the block. With images a and b and
    reorder_t_in = 2 they are

        a0 a1 b0 b1   a2 a3 b2 b3   ...

    so that each two rows can be viewed as one frame of twice the height.
    """

    num_images: int
    start_t_in: int
    t_step_in: int
    num_t_in: int
    start_t_out: int
    t_step_out: int
    num_t_out: int
    reorder_t_in: int = 1

    @property
    def last_t_in(self) -> int:
        return self.start_t_in + (self.num_t_in - 1) * self.t_step_in

    @property
    def last_t_out(self) -> int:
        return self.start_t_out + (self.num_t_out - 1) * self.t_step_out

    @property
    def num_rows_in(self) -> int:
        return self.num_t_in * self.num_images

    @property
    def num_rows_out(self) -> int:
        return self.num_t_out * self.num_images

    def check(self) -> None:
        """Raise unless both grids are well formed, within the limits, and can be written to a file."""
        if self.num_images < 1 or self.reorder_t_in < 1:
            raise ThconvError(
                f"num_images is {self.num_images} and reorder_t_in is {self.reorder_t_in}, "
                "but both must be positive"
            )
        for side, start, step, num in (
            ("output", self.start_t_out, self.t_step_out, self.num_t_out),
            ("input", self.start_t_in, self.t_step_in, self.num_t_in),
        ):
            grid = f"the {side} time grid ({num} times from t={start} in steps of {step})"
            if num < 1 or step < 0 or (step == 0 and num > 1):
                raise ThconvError(f"{grid} must have at least one time, and a positive step if it has more")
            check_limit(f"the size of {grid}, in rows,", num * self.num_images, MAX_ROWS)
            if max(abs(start), step) > INT32_MAX:
                raise ThconvError(f"{grid} does not fit in 32-bit times")

    @classmethod
    def read(cls, reader: Reader) -> "ConvolutionComputationIo":
        reader.expect("<ConvCompIo>")
        io = cls(*(reader.read_int() for _ in range(8)))
        reader.expect("</ConvCompIo>")
        with located(reader.name):
            io.check()
        return io

    def write(self, writer: Writer) -> None:
        writer.write_token("<ConvCompIo>")
        for value in astuple(self):
            writer.write_int(value)
        writer.write_token("</ConvCompIo>")
