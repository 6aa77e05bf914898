#!/usr/bin/env python3
"""Writes DIR/feats.ark for a model and, if it takes i-vectors, random ones to DIR/ivectors.ark.

The features are copied from RSPECIFIER. With --fit their columns are repeated or cut to suit the model.
"""

import argparse
import sys

import numpy as np

from thconv_cli import ThconvError, read_network, read_table, write_table


def make_inputs(model: str, rspecifier: str, folder: str, fit: bool) -> None:
    network = read_network(model)
    keys = []
    with read_table(rspecifier) as table, write_table(f"ark:{folder}/feats.ark") as output:
        for key, feats in table:
            output.write(key, feats.take(range(network.input_dim), axis=1, mode="wrap") if fit else feats)
            keys.append(key)
    if network.ivector_dim:
        rng = np.random.default_rng(0)
        with write_table(f"ark:{folder}/ivectors.ark") as output:
            for key in keys:
                output.write(key, rng.normal(size=network.ivector_dim))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fit", action="store_true")
    for name in ("model", "rspecifier", "dir"):
        parser.add_argument(name, metavar=name.upper())
    args = parser.parse_args()
    try:
        make_inputs(args.model, args.rspecifier, args.dir, args.fit)
    except ThconvError as error:
        sys.exit(f"ERROR (make_inputs.py) {error}")


if __name__ == "__main__":
    main()
