#!/usr/bin/env bash
# A network offline and streamed, compared with each other and, if it is on PATH, with Kaldi's nnet3-compute.
#
# Usage: egs/network/run.sh [MODEL [FEATS-RSPECIFIER]]    for example: egs/network/run.sh exp/tdnn/final.mdl
# Without MODEL it makes a small CNN-TDNN with random weights, and without features it takes the demo's speech.
# I-vectors, if the model needs them, are random. FRAME_SUBSAMPLING_FACTOR is 3 unless it is set.
# Results go to $EXP_DIR (default: egs/network/exp).
# The first run installs thconv in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
# shellcheck source=egs/common.sh
. "$here/../common.sh"
model=${1:-$dir/final.raw}

echo "1. The model and its inputs"
[[ -n ${1:-} ]] || thconv init "$here/network.config" "$model"
rm -f "$dir"/{ivectors,kaldi}.ark
inputs=(--fit "$model" "ark:$here/../demo/data/feats.ark")
[[ -z ${2:-} ]] || inputs=("$model" "$2")
"$python" "$here/make_inputs.py" "${inputs[@]}" "$dir" 2>>"$dir/log"
options=(--frame-subsampling-factor="${FRAME_SUBSAMPLING_FACTOR:-3}")
[[ ! -f $dir/ivectors.ark ]] || options+=(--ivectors="ark:$dir/ivectors.ark")

echo "2. Offline"
thconv compute "${options[@]}" "$model" "ark:$dir/feats.ark" "ark:$dir/offline.ark"

echo "3. Streamed, 100 ms at a time"
thconv copy-feats --split=10 "ark:$dir/feats.ark" ark:- |
  thconv compute --streaming "${options[@]}" "$model" ark:- ark:- |
  thconv copy-feats --join ark:- "ark:$dir/streamed.ark"
# A stream has no chunks, and some networks' results depend on them.
thconv compute --frames-per-chunk=1000000 "${options[@]}" "$model" "ark:$dir/feats.ark" ark:- |
  thconv compare --strict --tolerance=1e-3 "ark:$dir/streamed.ark" ark:-
echo "   it agrees with the offline result for whole utterances"

echo "4. Kaldi"
kaldi=$(command -v nnet3-info) || true # a program that has no stand-in
kaldi=${kaldi:+$(dirname "$kaldi")/nnet3-compute}
if [[ -n $kaldi ]]; then
  "$kaldi" --use-gpu=no "${options[@]}" "$model" "ark:$dir/feats.ark" "ark:$dir/kaldi.ark" 2>>"$dir/log"
  thconv compare --strict --tolerance=1e-3 "ark:$dir/offline.ark" "ark:$dir/kaldi.ark"
  echo "   $kaldi agrees, to within 1e-3 of the largest value"
else
  echo "   not compared: its nnet3-compute is not on PATH"
fi

echo "Made in $dir: feats.ark, offline.ark, streamed.ark${kaldi:+, kaldi.ark} and log"
