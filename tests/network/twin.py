"""Random networks, each as a text model and as its definition: float64, one frame at a time, by recursion.

Nothing here comes from thconv. A value of None means "not computable".
"""

import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import lcm

import numpy as np

TRAINING = "<LearningRate> 0.001"
NO_STATS = "<ValueAvg> [ ] <DerivAvg> [ ] <Count> 0"


@dataclass(frozen=True, eq=False)
class Given:
    """The inputs of one chunk."""

    frames: dict[int, np.ndarray]
    ivector: np.ndarray | None


@dataclass(frozen=True)
class Signal:
    text: str  # as a descriptor
    dim: int
    at: Callable[[Given, int], np.ndarray | None]


@contextmanager
def deep_recursion():
    """A recurrence recurses through every frame."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(30_000)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def text_of(array):
    rows = "\n".join(" ".join(map(repr, row)) for row in np.atleast_2d(array).tolist())
    return f"[\n{rows} ]" if np.ndim(array) == 2 else f"[ {rows} ]"


def strict(function, *values):
    return None if any(value is None for value in values) else function(*values)


def offset(x, frames):
    return Signal(f"Offset({x.text}, {frames})", x.dim, lambda given, t: x.at(given, t + frames))


def append(parts):
    def at(given, t):
        return strict(lambda *values: np.concatenate(values), *(part.at(given, t) for part in parts))

    return Signal(f"Append({', '.join(part.text for part in parts)})", sum(part.dim for part in parts), at)


def if_defined(x):
    return Signal(f"IfDefined({x.text})", x.dim, lambda given, t: or_else(x.at(given, t), np.zeros(x.dim)))


def fail_over(x, y):
    return Signal(
        f"Failover({x.text}, {y.text})", x.dim, lambda given, t: or_else(x.at(given, t), y.at(given, t))
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


class RandomNetwork:
    """A `local` one has neither optional frames nor pooling, so its chunks may be merged.

    One with `cycles` has recurrences in these directions, -1 being forward, and Switch and Failover.
    """

    def __init__(self, seed, local=None, cycles=()):
        self.cycles, self.backward = cycles, False
        self.random = np.random.default_rng(seed)
        self.local = self.chance(0.4) if local is None else local
        self.input_dim, self.ivector_dim = self.pick(4, 6), self.pick(0, 3)
        self.modulus = 1
        self.lines, self.components = [f"input-node name=input dim={self.input_dim}"], []
        if self.ivector_dim:
            self.lines.append(f"input-node name=ivector dim={self.ivector_dim}")
        self.nodes = [Signal("input", self.input_dim, lambda given, t: given.frames.get(t))]
        layers = [self.convolution] * 3 + [self.tdnn, self.spliced, self.residual, self.frame_map] * 2
        layers += [self.attention, self.dim_range, self.rounded]
        layers += [self.with_ivector] * 3 if self.ivector_dim else []
        layers += [] if self.local else [self.statistics, self.if_defined]
        if cycles:
            layers = layers[::3] + [self.recurrence] * 6 + [self.switch] + [self.failover] * (not self.local)
        for _ in range(self.pick(1, 2, 3, 4, 5, 6)):
            self.nodes.append(self.pick(*layers)(self.nodes[-1]))
        self.output = offset(self.nodes[-1], self.pick(0, 0, 0, -2, 3))
        self.lines.append(f"output-node name=output input={self.output.text}")
        if cycles and self.chance(0.3):  # a Round counts in the modulus only if some output reads it
            dead = self.relu(Signal("Round(input, 5)", self.input_dim, None))
            if self.chance(0.5):
                self.lines.append(f"output-node name=output-xent input={dead.text}")
                self.modulus = lcm(self.modulus, 5)

    @property
    def text(self):
        head = "\n".join(["<Nnet3> ", *self.lines, "", f"<NumComponents> {len(self.components)}"])
        return "\n".join([head, *self.components, "</Nnet3>\n"])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def normal(self, *shape):
        return (self.random.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32).astype(float)

    def time_offsets(self):
        return self.pick(
            (0,), (-1, 0, 1), (-3, 0, 3), (-1, 0), (0, 3), (-2, 0, 1), (2,), (-4, -2), (-9, 0, 9)
        )

    def node(self, kind, fields, x, dim, at):
        name = f"n{len(self.components)}.{kind}"
        self.components.append(f"<ComponentName> {name} <{kind}Component> {fields} </{kind}Component>")
        self.lines.append(f"component-node name={name} component={name} input={x.text}")
        return Signal(name, dim, cache(at))

    def per_frame(self, kind, fields, x, function, dim=None):
        return self.node(kind, fields, x, dim or x.dim, lambda given, t: strict(function, x.at(given, t)))

    def affine(self, x, dim=None):
        dim = dim or self.pick(4, 6, 12)
        w, b = self.normal(dim, x.dim), self.normal(dim)
        fields = f"<LinearParams> {text_of(w)} <BiasParams> {text_of(b)}"
        return self.per_frame("FixedAffine", fields, x, lambda v: w @ v + b, dim)

    def activated(self, x):
        """What recipes put after a layer, in any order."""
        for _ in range(self.pick(0, 1, 2, 3)):
            x = self.pick(self.relu, self.relu, self.batch_norm, self.batch_norm, self.dropout, self.affine)(
                x
            )
        return x

    def relu(self, x):
        return self.per_frame("RectifiedLinear", f"<Dim> {x.dim} {NO_STATS}", x, lambda v: np.maximum(v, 0))

    def dropout(self, x):
        share = self.pick(0, 0.25)
        return self.per_frame(
            "Dropout", f"<Dim> {x.dim} <DropoutProportion> {share}", x, lambda v: v * (1 - share)
        )

    def divisor(self, dim):
        return self.pick(*(size for size in range(1, dim + 1) if dim % size == 0))

    def batch_norm(self, x):
        block = self.divisor(x.dim)
        mean, variance = self.normal(block), 0.5 + self.normal(block) ** 2
        fields = (
            f"<Dim> {x.dim} <BlockDim> {block} <Epsilon> 0.125 <TargetRms> 0.75 <TestMode> F <Count> 9 "
            f"<StatsMean> {text_of(mean)} <StatsVar> {text_of(variance)}"
        )
        return self.per_frame(
            "BatchNorm",
            fields,
            x,
            lambda v: ((v.reshape(-1, block) - mean) * 0.75 / np.sqrt(variance + 0.125)).ravel(),
        )

    def frame_map(self, x):
        columns, block = self.random.permutation(x.dim), self.divisor(x.dim)

        def normalize(v):
            rms = np.sqrt(np.mean(v**2))
            return np.append(v * 2 / rms, np.log(rms))

        kind, fields, function, dim = self.pick(
            ("Tanh", f"<Dim> {x.dim} {NO_STATS}", np.tanh, x.dim),
            ("LogSoftmax", f"<Dim> {x.dim} {NO_STATS}", lambda v: np.log(softmax(v)), x.dim),
            ("Permute", f"<ColumnMap> {text_of(columns)}", lambda v: v[columns], x.dim),
            (
                "SumBlock",
                f"<InputDim> {x.dim} <OutputDim> {block} <Scale> 0.5",
                lambda v: v.reshape(-1, block).sum(0) / 2,
                block,
            ),
            ("Normalize", "<InputDim> 6 <TargetRms> 2 <AddLogStddev> T", normalize, 7),
        )
        return self.per_frame(kind, fields, self.affine(x, 6) if kind == "Normalize" else x, function, dim)

    def convolution(self, x):
        height_in, filters_out, stride = self.divisor(x.dim), self.pick(1, 2, 3), self.pick(1, 1, 2)
        height_out, filters_in = -(-height_in // stride), x.dim // height_in
        times = self.time_offsets()
        required = times if self.local else self.pick(times, (self.pick(*times),))
        taps = [(t, h) for t in times for h in ((-1, 0, 1) if height_in > 2 else (0,))]
        w, b = self.normal(filters_out, len(taps) * filters_in), self.normal(filters_out)

        def at(given, t):
            if any(x.at(given, t + dt) is None for dt in required):
                return None
            y = np.tile(b, (height_out, 1))
            for (dt, dh), weights in zip(taps, np.split(w, len(taps), axis=1), strict=True):
                frame = x.at(given, t + dt)
                for h in range(height_out):
                    if frame is not None and 0 <= h * stride + dh < height_in:
                        y[h] += weights @ frame.reshape(height_in, -1)[h * stride + dh]
            return y.ravel()

        fields = (
            f"{TRAINING} <Model> <ConvolutionModel> <NumFiltersIn> {filters_in} "
            f"<NumFiltersOut> {filters_out} <HeightIn> {height_in} <HeightOut> {height_out} "
            f"<HeightSubsampleOut> {stride} <Offsets> [ {' '.join(f'{t},{h}' for t, h in taps)} ] "
            f"<RequiredTimeOffsets> {text_of(required)} </ConvolutionModel> "
            f"<LinearParams> {text_of(w)} <BiasParams> {text_of(b)} <MaxMemoryMb> 200 "
            "<UseNaturalGradient> T <NumMinibatchesHistory> 4 <AlphaInOut> 4 4 <RankInOut> 1 1"
        )
        return self.activated(self.node("TimeHeightConvolution", fields, x, height_out * filters_out, at))

    def tdnn(self, x, dim=None):
        times, dim = self.time_offsets(), dim or self.pick(4, 6)
        w, b = self.normal(dim, len(times) * x.dim), self.pick(self.normal(dim), np.zeros(0))
        frames = append([offset(x, dt) for dt in times])
        fields = (
            f"{TRAINING} <TimeOffsets> {text_of(times)} <LinearParams> {text_of(w)} "
            f"<BiasParams> {text_of(b)} <OrthonormalConstraint> 0 <UseNaturalGradient> T "
            "<NumSamplesHistory> 2000 <AlphaInOut> 4 4 <RankInOut> 1 1"
        )

        def at(given, t):
            return strict(lambda v: w @ v + (b if b.size else 0), frames.at(given, t))

        return self.activated(self.node("Tdnn", fields, x, dim, at))

    def spliced(self, x):
        parts = [offset(x, int(dt)) for dt in self.random.permutation(self.time_offsets())]
        if self.chance(0.3):
            parts.append(offset(self.pick(*self.nodes), self.pick(-5, 0, 1)))
        return self.activated(self.affine(append(parts)))

    def residual(self, x):
        y = self.tdnn(x, x.dim)
        y = y if y.dim == x.dim else self.affine(y, x.dim)
        terms = [(self.pick(1, 1, -0.5), y), (self.pick(1, 0.75), x)][:: self.pick(1, -1)]
        (a, one), (b, other) = ((weight, offset(term, self.pick(0, 0, 1))) for weight, term in terms)

        def at(given, t):
            return strict(lambda u, v: a * u + b * v, one.at(given, t), other.at(given, t))

        total = Signal(f"Sum(Scale({a}, {one.text}), Scale({b}, {other.text}))", x.dim, at)
        return self.per_frame("NoOp", f"<Dim> {x.dim} <BackpropScale> 1", total, lambda v: v)

    def dim_range(self, x):
        start, name = self.random.integers(x.dim), f"range{len(self.lines)}"
        self.lines.append(
            f"dim-range-node name={name} input-node={x.text} dim-offset={start} dim={x.dim - start}"
        )
        part = Signal(name, x.dim - start, lambda given, t: strict(lambda v: v[start:], x.at(given, t)))
        return self.tdnn(part)

    def round(self, x, period):
        self.modulus = lcm(self.modulus, period)
        return Signal(f"Round({x.text}, {period})", x.dim, lambda given, t: x.at(given, t // period * period))

    def rounded(self, x):
        slow = offset(self.round(offset(x, self.pick(0, 1)), self.pick(2, 3, 4)), self.pick(0, -1))
        return self.affine(append([slow, x][: self.pick(1, 2)]))

    def if_defined(self, x):
        optional = if_defined(offset(x, self.pick(-6, 2, 7)))
        return self.affine(
            append([x, optional, Signal("Const(0.5, 2)", 2, lambda given, t: np.full(2, 0.5))])
        )

    def switch(self, x):
        choices = [offset(x, self.pick(-1, 0, 0, 1)) for _ in range(self.pick(2, 3))]
        self.modulus = lcm(self.modulus, len(choices))
        text = f"Switch({', '.join(choice.text for choice in choices)})"
        return self.affine(
            append([x, Signal(text, x.dim, lambda given, t: choices[t % len(choices)].at(given, t))])
        )

    def failover(self, x):
        return self.affine(append([x, fail_over(offset(x, self.pick(-4, 3)), self.affine(x, x.dim))]))

    def recurrence(self, x):
        """A state that is computable only where x is, and that is read with one or two delays."""
        sign, dim, name = self.pick(*self.cycles), self.pick(2, 4), f"state{len(self.lines)}"
        self.backward |= sign > 0
        x, closed = self.affine(x), []
        state = Signal(name, dim, cache(lambda given, t: closed[0].at(given, t)))

        def earlier(delay):
            far = offset(state, sign * delay)
            return fail_over(far, self.affine(x, dim)) if self.chance(0.25) else if_defined(far)

        delay = self.pick(1, 2, 3, 3, 6)
        kind = self.pick("plain", "lstm", "lstm", "gru", "spliced", "two")
        before = earlier(delay + 2 * (kind == "spliced"))
        reads = [x, before, *([earlier(self.pick(1, 4))] if kind == "two" else [])][:: self.pick(1, -1)]
        # Asking for x first ends the recursion at the edge of the input.
        joined = append(reads)
        joined = Signal(
            joined.text, joined.dim, lambda g, t, at=joined.at: None if x.at(g, t) is None else at(g, t)
        )
        if kind == "lstm":
            cell = self.lstm(self.affine(joined, 4 * dim), before)
            y, kept = cell, self.columns(cell, 0, dim)
        elif kind == "gru":
            y = self.gru(
                self.per_frame(
                    "Sigmoid", f"<Dim> {3 * dim} {NO_STATS}", self.affine(joined, 3 * dim), sigmoid
                ),
                before,
            )
            kept = self.columns(y, dim, dim)
        else:
            y = self.affine(joined, dim)
            if kind == "spliced":
                y = self.affine(append([offset(y, -1), y, offset(y, 1)]), dim)
            y = kept = self.per_frame("Tanh", f"<Dim> {dim} {NO_STATS}", y, np.tanh)
        self.components.append(
            f"<ComponentName> {name} <NoOpComponent> <Dim> {dim} <BackpropScale> 1 </NoOpComponent>"
        )
        self.lines.append(f"component-node name={name} component={name} input={kept.text}")
        closed.append(kept)
        return self.affine(y)

    def columns(self, x, start, dim):
        name = f"range{len(self.lines)}"
        self.lines.append(f"dim-range-node name={name} input-node={x.text} dim-offset={start} dim={dim}")
        return Signal(name, dim, lambda given, t: strict(lambda v: v[start : start + dim], x.at(given, t)))

    def cell(self, kind, fields, x, before, function):
        def at(given, t):
            return None if (v := x.at(given, t)) is None else strict(function, v, before.at(given, t))

        return self.node(kind, f"{TRAINING} {fields}", append([x, before]), 2 * before.dim, at)

    def lstm(self, gates, before):
        w = self.normal(3, before.dim)

        def function(v, last):
            i, f, g, o = np.split(v, 4)
            c = sigmoid(f + w[1] * last) * last + sigmoid(i + w[0] * last) * np.tanh(g)
            return np.concatenate([c, sigmoid(o + w[2] * c) * np.tanh(c)])

        stats = text_of(np.zeros((5, before.dim)))
        fields = (
            f"<Params> {text_of(w)} <ValueAvg> {stats} <DerivAvg> {stats} "
            f"<SelfRepairConfig> {text_of(np.zeros(10))} <SelfRepairProb> {text_of(np.zeros(5))} <Count> 0"
        )
        return self.cell("LstmNonlinearity", fields, gates, before, function)

    def gru(self, gates, before):
        dim, w = before.dim, self.normal(before.dim, before.dim)

        def function(v, last):
            z, r, u = np.split(v, 3)
            h = np.tanh(u + w @ (r * last))
            return np.concatenate([h, (1 - z) * h + z * last])

        stats = text_of(np.zeros(dim))
        fields = (
            f"<CellDim> {dim} <RecurrentDim> {dim} <w_h> {text_of(w)} <ValueAvg> {stats} <DerivAvg> {stats} "
            "<SelfRepairTotal> 0 <Count> 0 <SelfRepairThreshold> 0.2 <SelfRepairScale> 0 <Alpha> 4 "
            "<RankInOut> 1 1 <UpdatePeriod> 4"
        )
        return self.cell("GruNonlinearity", fields, gates, before, function)

    def with_ivector(self, x):
        def at_time_zero(v):
            return Signal(f"ReplaceIndex({v.text}, t, 0)", v.dim, lambda given, t: v.at(given, 0))

        ivector = Signal("ivector", self.ivector_dim, lambda given, t: given.ivector if t == 0 else None)
        if self.chance(0.5):
            branch = at_time_zero(self.activated(self.affine(ivector)))
        else:
            branch = self.activated(at_time_zero(ivector))
        return self.activated(self.affine(append([x, branch])))

    def attention(self, x):
        heads, left, right, stride = self.pick(1, 2), self.pick(0, 1, 2), self.pick(1, 2), self.pick(1, 2, 3)
        needed_left, needed_right = (n if self.local else self.pick(0, n) for n in (left, right))
        places, with_context = range(-left, right + 1), self.chance(0.5)
        x = self.affine(x, heads * (7 + len(places)))  # keys and queries of 2, values of 3

        def at(given, t):
            if any(x.at(given, t + i * stride) is None for i in range(-needed_left, needed_right + 1)):
                return None
            frames = np.array([or_else(x.at(given, t + i * stride), np.zeros(x.dim)) for i in places])
            parts = []
            for head in np.split(frames, heads, axis=1):
                weights = softmax(0.5 * head[:, :2] @ head[left, 5:7] + head[left, 7:])
                parts += [weights @ head[:, 2:5], weights][: 1 + with_context]
            return np.concatenate(parts)

        fields = (
            f"<NumHeads> {heads} <KeyDim> 2 <ValueDim> 3 <NumLeftInputs> {left} <NumRightInputs> {right} "
            f"<TimeStride> {stride} <NumLeftInputsRequired> {needed_left} "
            f"<NumRightInputsRequired> {needed_right} <OutputContext> {'FT'[with_context]} "
            "<KeyScale> 0.5 <StatsCount> 0 <EntropyStats> [ ] <PosteriorStats> [ ]"
        )
        return self.node("RestrictedAttention", fields, x, heads * (3 + with_context * len(places)), at)

    def statistics(self, x):
        every, period = self.pick((1, 1), (1, 2), (1, 3), (3, 3), (2, 6))
        left, right, counts = period * self.pick(0, 1, 3), period * self.pick(1, 2), self.pick(0, 1, 2)

        def total(values):
            return sum(present) if (present := [v for v in values if v is not None]) else None

        def extracted(given, t):
            frames = (x.at(given, t // period * period + dt) for dt in range(0, period, every))
            return total(strict(lambda v: np.concatenate([[1], v, v * v]), frame) for frame in frames)

        def finished(sums):
            mean, mean_square = np.split(sums[1:] / sums[0], 2)
            stddev = np.sqrt(np.maximum(mean_square - mean**2, 0.01))
            return np.concatenate([[np.log(sums[0])] * counts, mean, stddev])

        def pooled(given, t):
            return strict(finished, total(sums.at(given, u) for u in range(t - left, t + right + 1, period)))

        fields = f"<InputDim> {x.dim} <InputPeriod> {every} <OutputPeriod> {period} <IncludeVarinance> T"
        sums = self.node("StatisticsExtraction", fields, x, 1 + 2 * x.dim, extracted)
        fields = (
            f"<InputDim> {sums.dim} <InputPeriod> {period} <LeftContext> {left} <RightContext> {right} "
            f"<NumLogCountFeatures> {counts} <OutputStddevs> T <VarianceFloor> 0.01"
        )
        pool = self.node("StatisticsPooling", fields, sums, counts + 2 * x.dim, pooled)
        return self.affine(append([x, self.round(pool, period)]))

    @deep_recursion()
    def context(self):
        """The frames at each end of a long input where the output is not computable."""
        left = right = 0
        for start in range(self.modulus):
            times = range(start, start + 160)
            given = Given(dict.fromkeys(times, np.ones(self.input_dim)), np.ones(self.ivector_dim))
            found = [self.output.at(given, t) is not None for t in times] + [False]
            first = found.index(True)
            left, right = max(left, first), max(right, len(times) - found.index(False, first))
        return left, right

    @deep_recursion()
    def compute(self, feats, ivector_at, step, chunk=10**6, extra=(0, 0), extra_at_ends=(-1, -1)):
        """nnet3-compute, by its rules; None if a row is not computable. `ivector_at` takes a time."""
        unit, (left, right), rows = lcm(step, self.modulus), self.context(), []
        chunk = -(-chunk // unit) * unit
        for start in range(0, len(feats), chunk):
            outputs = range(0, min(chunk, len(feats) - start), step)
            before = extra_at_ends[0] if start == 0 and extra_at_ends[0] >= 0 else extra[0]
            after = extra_at_ends[1] if start + chunk >= len(feats) and extra_at_ends[1] >= 0 else extra[1]
            times = range(-left - before, outputs[-1] + right + after + 1)
            frames = {t: feats[min(max(start + t, 0), len(feats) - 1)].astype(float) for t in times}
            given = Given(frames, ivector_at(start + outputs[-1] // 2))
            rows += [self.output.at(given, t) for t in outputs]
        return strict(lambda *rows: np.array(rows), *rows)


def or_else(value, default):
    return default if value is None else value
