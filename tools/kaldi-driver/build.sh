#!/usr/bin/env bash
# Builds the driver against conda-forge's Kaldi, whose programs must be on PATH, and prints its path.
# Does nothing more than print the path if the driver is up to date.
#
# Usage: tools/kaldi-driver/build.sh [OUTPUT [SOURCE]]    (default: build/kaldi-driver in the checkout, driver.cc)
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
output=${1:-${here%/tools/*}/build/kaldi-driver}
source=$here/${2:-driver.cc}

if ! program=$(command -v nnet3-info); then # one that has no stand-in
  echo "$0: Kaldi's programs are not on PATH. To install them:" >&2
  echo "  micromamba create -p DIR -c conda-forge 'kaldi=5.5.1172=cpu*'" >&2
  exit 1
fi
prefix=$(cd "$(dirname "$program")/.." && pwd)

if ! [[ $output -nt $source && $output -nt $prefix/conda-meta/history ]]; then
  mkdir -p "$(dirname "$output")"
  "${CXX:-c++}" -std=c++17 -O1 -DKALDI_DOUBLEPRECISION=0 -DOPENFST_VER=10800 \
    -isystem "$prefix/include/kaldi" -isystem "$prefix/include" "$source" \
    -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lkaldi-{nnet3,hmm,cudamatrix,matrix,util,base} -o "$output"
fi
echo "$output"
