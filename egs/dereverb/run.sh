#!/usr/bin/env bash
# Trains one layer to take simulated reverberation out of the demo's speech, and tests it on a held-out recording.
#
# Usage: egs/dereverb/run.sh [--nj N] [--cmd CMD]    for example: egs/dereverb/run.sh --cmd slurm.sh
# Results go to $EXP_DIR (default: egs/dereverb/exp). A rerun goes on from where the last one stopped.
# The first run installs thconv in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
recipes=$here/../../recipes
dir=${EXP_DIR:-$here/exp}
# shellcheck source=egs/common.sh
. "$here/../common.sh"

echo "1. Reverberant speech: four recordings to train on, and one held out"
"$python" "$here/reverberate.py" "ark:$here/../demo/data/feats.ark" \
  "ark,scp:$dir/clean.ark,$dir/clean.scp" "ark,scp:$dir/reverberant.ark,$dir/reverberant.scp" 2>>"$dir/log"
head -n 4 "$dir/reverberant.scp" >"$dir/train.scp"
tail -n 1 "$dir/reverberant.scp" >"$dir/test.scp"

echo "2. Training"
"$recipes/train_layer.sh" --nj 2 --num-iters 10 --learning-rate 0.0045 --momentum 0.7 --train-bias false "$@" \
  "$dir/train.scp" "$dir/clean.scp" "$here/conv.config" "$dir/layer"

echo "3. The held-out recording"
"$recipes/compute_output.sh" "$@" --nj 1 --params "$dir/layer/final.params" \
  "$dir/test.scp" "$here/conv.config" "$dir/test"

squared_error() {
  "$THCONV" sum --scales=1,-1 "scp:$1" "scp:$dir/clean.scp" ark:/dev/null 2>&1 | tee -a "$dir/log" |
    LC_ALL=C awk '/Sum of squares/ { printf "%.3f", $(NF - 3) / $(NF - 1) }'
}
before=$(squared_error "$dir/test.scp")
after=$(squared_error "$dir/test/output.scp")
echo "Held-out mean squared error: $before for the input, $after after the layer"
if ! LC_ALL=C awk "BEGIN { exit !($after < 0.7 * $before) }"; then
  echo "The layer should have taken away at least 30% of the error" >>"$dir/log"
  exit 1
fi
