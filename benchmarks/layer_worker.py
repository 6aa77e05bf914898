"""One library in a process of its own, serving benchmarks/layers.py.

Usage: layer_worker.py LIBRARY THREADS

It answers each line on stdin with a line of JSON:
    load L2 FOLDER    for each pass that it can run, the error against FOLDER/PASS.npy
    forward 5         the seconds that the fastest of five calls took
"""

import json
import sys

import numpy as np
from harness import best_in_turns, best_seconds
from layer_peers import VARIANTS
from suite import LAYERS, relative_error


def main() -> None:
    library, threads = sys.argv[1], int(sys.argv[2])
    fastest = {}
    for line in sys.stdin:
        request, argument, *folder = line.rstrip("\n").split(" ", 2)
        if request != "load":
            print(best_seconds(fastest[request].call, int(argument)), flush=True)
            continue
        variants = list(VARIANTS[library](LAYERS[argument], threads))
        seconds = best_in_turns([variant.call for variant in variants], rounds=3, repeats=2)
        slowest_first = np.argsort(seconds)[::-1]
        fastest = {variants[i].which: variants[i] for i in slowest_first}
        errors = {
            which: relative_error(variant.result(), np.load(f"{folder[0]}/{which}.npy"))
            for which, variant in fastest.items()
        }
        print(json.dumps(errors), flush=True)


if __name__ == "__main__":
    main()
