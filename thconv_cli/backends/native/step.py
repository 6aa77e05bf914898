"""A step program as tables for kernels/step.c, which runs a whole pass in one call."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from .. import _kernels
from ..step import Given, Instruction, Loop, Product, Ring, RowOp, StepPass, Sum, flattened
from .kernel import NativeKernel
from .memory import aligned_empty, resources, workspace
from .recorder import Recorder
from .traced import trace

_KINDS = Given, Product, RowOp, Sum, Loop
_EXTERNAL = _NONE = -1
_MOST_WORKSPACE = 1 << 26  # floats
_MOST_SCRATCH_KEPT = 1 << 24  # only a stream that must take its utterance whole needs more


class NativeStep:
    def __init__(
        self, rings: Sequence[Ring], code: Sequence[Instruction], isa: str, num_threads: int
    ) -> None:
        self._budget = isa, num_threads, _MOST_WORKSPACE
        self._output_dim = rings[-1].dim
        self._history_size = sum(ring.depth * ring.dim for ring in rings)
        recorder, reads, products, table = Recorder(), list[tuple](), list[NativeKernel](), []
        for instruction in flattened(code):
            own, numbers = list(instruction.reads), (0, 0)
            match instruction:
                case Product(kernel=NativeKernel() as kernel):
                    own[0], numbers = (
                        own[0]._replace(offsets=instruction.frames),
                        (len(products), instruction.block),
                    )
                    products.append(kernel)
                case RowOp(function=function, arrays=arrays):
                    first = len(recorder)
                    trace(recorder, function, [rings[read.ring].dim for read in own], **arrays)
                    numbers = first, len(recorder) - first
                case Loop(body=body, width=width, backward=backward):
                    own, numbers = [], (-width if backward else width, len(body))
            table.append((_KINDS.index(type(instruction)), instruction.ring, len(reads), len(own), *numbers))
            reads += [(ring, period, at[0], getattr(at, "step", 1), len(at)) for ring, at, period in own]
        tables = [np.array(rows, np.int64) for rows in (_ring_table(rings, code), reads, table)]
        self._tables, self._products = (*tables, *recorder.finish()), products
        self._program: object = None  # it is made at the first pass, since it needs the weights packed

    def __call__(self, step: StepPass) -> tuple[np.ndarray, list[np.ndarray | None]]:
        if self._program is None:
            products = tuple(kernel.for_step() for kernel in self._products)
            self._program = _kernels.step_program(self._budget[0], self._tables, products)
        rows = np.empty((step.num_rows, self._output_dim), np.float32)
        histories = [
            np.empty(self._history_size, np.float32) if goes_on else None for goes_on in step.goes_on
        ]
        arrays = step.bounds, np.array(step.gaps, np.int64), [*step.given, rows], step.histories, histories
        scratch = workspace.between
        while True:
            floats, between = _kernels.run_step(
                resources(*self._budget), scratch, self._program, *arrays, step.seconds
            )
            if floats:
                workspace.grow(floats)
            elif between:
                scratch = aligned_empty(between)
                if between <= _MOST_SCRATCH_KEPT:
                    workspace.between = scratch
            else:
                return rows, histories


def _ring_table(rings: Sequence[Ring], code: Sequence[Instruction]) -> list[tuple]:
    loops = {
        i.ring: loop for loop in code if isinstance(loop, Loop) for i in loop.body if i.ring != loop.ring
    }
    table, history, slots = [], 0, _slots(code)
    for number, (_, dim, phase, step, depth, column) in enumerate(rings):
        width = loops[number].width if number in loops else 0
        kept = (_NONE, 0) if column is None else (loops[number].ring, column)
        table.append((dim, phase, step, depth, history, slots.get(number, _EXTERNAL), width, *kept))
        history += depth * dim
    return table


def _slots(code: Sequence[Instruction]) -> dict[int, int]:
    """Where each ring's new rows lie. A slot is used again once its last reader has run."""
    last_reader = {read.ring: place for place, instruction in enumerate(code) for read in instruction.reads}
    slots: dict[int, int] = {}
    for place, instruction in enumerate(code[:-1]):
        taken = {slot for ring, slot in slots.items() if last_reader.get(ring, -1) >= place}
        rings = dict.fromkeys(
            inner.ring for inner in flattened([instruction]) if not isinstance(inner, Given)
        )
        slots.update(zip(rings, (slot for slot in count() if slot not in taken), strict=False))
    return slots
