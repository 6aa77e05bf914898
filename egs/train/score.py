#!/usr/bin/env python3
"""score.py OUTPUT-RSPECIFIER LABELS-RSPECIFIER: the share of rows whose greatest column is the label."""

import sys

import numpy as np

import thconv_cli as thconv

SUBSAMPLING, LEAST_ACCURACY = 3, 0.9


def main(outputs: str, labels: str) -> None:
    truth = thconv.open_lookup(labels, kind="integers")
    accuracy = np.mean(
        [rows.argmax(1) == truth[key][::SUBSAMPLING] for key, rows in thconv.read_table(outputs)]
    )
    print(f"   on voices that it has not heard, {accuracy:.1%} of the frames are right")
    if accuracy < LEAST_ACCURACY:
        sys.exit(f"That is under {LEAST_ACCURACY:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
