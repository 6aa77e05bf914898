"""The stack written out one value at a time, in Python's own numbers. It shares no code with the package."""

import math
from fractions import Fraction

import numpy as np

NAMES = [
    "conv1d",
    *(f"conditioning_stack_{level}" for level in range(3)),
    *(f"transpose_{level}" for level in range(3)),
    "conv_cond",
    "conv_to_gates",
]
LYRA_BITS = [2, 1, 1, 3, 1, 3, 1, 3, 1, 4, 1, 3, 2, 3, 1, 2, 4, 5]


def relu(vector):
    return [max(value, 0) for value in vector]


def run(numbers, feats, silence):
    zeros = [0] * feats.shape[1]
    x = [zeros, numbers.read([np.float32(silence)] * len(zeros)), *map(numbers.read, feats)]
    h = [numbers.affine(0, x[t] + x[t + 1] + x[t + 2]) for t in range(len(feats))]
    for layer, dilation in (1, 1), (2, 2), (3, 4):
        r = [[0] * len(h[0])] * dilation + [relu(vector) for vector in h]
        h = [numbers.skip(layer, numbers.affine(layer, r[t] + r[t + dilation]), h[t]) for t in range(len(h))]
    for layer in 4, 5, 6:
        pairs = [relu(numbers.affine(layer, vector)) for vector in h]
        h = [half for pair in pairs for half in (pair[: len(pair) // 2], pair[len(pair) // 2 :])]
    return np.array([numbers.write(numbers.affine(8, numbers.affine(7, vector))) for vector in h], np.float32)


class Floats:
    """In float64. `layers` maps each name to (weights, bias, mask)."""

    def __init__(self, layers, bfloat16=False):
        self.layers = []
        for weights, bias, mask in map(layers.get, NAMES):
            kept = np.where(mask, weights, 0).astype(np.float64)
            if bfloat16:  # eight significant bits, cut towards zero
                mantissas, exponents = np.frexp(kept)
                kept = np.ldexp(np.trunc(256 * mantissas) / 256, exponents)
            self.layers.append((kept, bias))

    read = write = staticmethod(list)

    def affine(self, layer, vector):
        weights, bias = self.layers[layer]
        return list(weights @ np.array(vector, np.float64) + bias)

    def skip(self, layer, y, h):
        return [a + b for a, b in zip(y, h, strict=True)]


def away(value, bits=0):
    """value * 2^bits to the nearest integer, ties away from zero."""
    exact = Fraction(float(value)) * Fraction(2) ** bits
    return int(math.copysign(math.floor(abs(exact) + Fraction(1, 2)), exact))


def saturate(value, bits):
    return min(max(value, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1)


def wrap(value):
    return (value + 2**31) % 2**32 - 2**31


def in_blocks(mask):
    rows, columns = mask.shape
    blocks = (mask[i : i + 4, j : j + 4] for i in range(0, rows, 4) for j in range(0, columns, 4))
    return columns % 4 == 0 and all(block.all() or not block.any() for block in blocks)


class Fixed16:
    """Lyra's AVX2 build. `bits` is the 18 exponent bits."""

    def __init__(self, layers, bits=LYRA_BITS):
        self.fractions = [15 - exponent for exponent in bits[1::2]] + [18]  # of each layer's input
        self.layers = []
        for index, (weights, bias, mask) in enumerate(map(layers.get, NAMES)):
            weight_fraction = 15 - bits[2 * index]
            sum_fraction = weight_fraction + self.fractions[index]
            rows = [
                [(j, saturate(away(weights[i, j], weight_fraction), 16)) for j in np.flatnonzero(mask[i])]
                for i in range(len(bias))
            ]
            starts = [4 * away(saturate(away(value, sum_fraction), 32), -2) for value in bias]
            self.layers.append((rows, starts, in_blocks(mask), sum_fraction - self.fractions[index + 1]))

    def read(self, frame):
        return [saturate(away(value, self.fractions[0]), 16) for value in frame]

    def write(self, vector):
        return [value / 2**18 for value in vector]

    def affine(self, layer, vector):
        rows, starts, blocked, shift = self.layers[layer]
        result = []
        for row, start in zip(rows, starts, strict=True):
            terms = [start, *(weight * vector[j] for j, weight in row)]
            total = wrap(sum(terms)) if blocked else sum(map(np.float32, terms), np.float32(0))
            if layer >= 7:
                value = away(np.float32(saturate(int(total), 32)), -shift)
            elif blocked:
                value = wrap(total + 2**shift // 2) >> shift
            else:
                value = away(total, -shift)
            result.append(saturate(value, 32 if layer == 8 else 16))
        return result

    def skip(self, layer, y, h):
        scale = 2.0 ** (self.fractions[layer + 1] - self.fractions[layer])
        return [saturate(away(np.float32(a + b * scale)), 16) for a, b in zip(y, h, strict=True)]
