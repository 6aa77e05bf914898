"""The step program of a network's live streams: its rings and instructions, as they run."""

from dataclasses import dataclass

from ..backends.step import Given, Instruction, Loop, Product, Read, Sum, flattened
from ..network.compiled.step import StepProgram


@dataclass(frozen=True)
class InstructionFacts:
    ring: str
    operation: str
    reads: list[str]
    dim: int
    time_step: int
    history_rows: int
    lag: int | None  # the most frames that it runs behind the input; None in a loop, or for a single time
    in_loop: bool


@dataclass(frozen=True)
class StepFacts:
    waits_for_the_end: bool
    history_bytes: int
    instructions: list[InstructionFacts]


def step_facts(program: StepProgram) -> StepFacts:
    rings, lags, outer = program.rings, program.lags, {id(instruction) for instruction in program.code}

    def shown(read: Read) -> str:
        offsets = read.offsets
        listed = f"{offsets[0]}..{offsets[-1]}" if len(offsets) > 5 else ",".join(map(str, offsets))
        rounding = {1: "", 0: " from 0"}.get(read.period, f" from a multiple of {read.period}")
        return rings[read.ring].name + (f" at {listed}{rounding}" if listed != "0" or rounding else "")

    def facts(instruction: Instruction) -> InstructionFacts:
        name, dim, phase, step, depth, _ = rings[instruction.ring]
        in_loop, lag = id(instruction) not in outer, None
        if lags and step and not in_loop:
            lag = int((lags.frames - (phase + (lags.ends[:, instruction.ring] - 1) * step)).max()) - 1
        reads = [] if isinstance(instruction, Loop) else list(map(shown, instruction.reads))
        return InstructionFacts(
            name, _operation(instruction), reads, dim, step, depth * (not in_loop), lag, in_loop
        )

    return StepFacts(
        not lags, 4 * sum(ring.depth * ring.dim for ring in rings), [*map(facts, flattened(program.code))]
    )


def _operation(instruction: Instruction) -> str:
    match instruction:
        case Product(kernel=kernel):
            return f"product, {kernel.method('forward')}"
        case Loop(width=width, backward=backward):
            return f"loop{' backward' * backward}, {width} at a time"
    return {Given: "given", Sum: "sum over time"}.get(type(instruction), "row by row")
