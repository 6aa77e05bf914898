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

thconv sum --scales=1,-1 --totals="$dir/before" "scp:$dir/test.scp" "scp:$dir/clean.scp" ark:/dev/null
thconv sum --scales=1,-1 --totals="$dir/after" "scp:$dir/test/output.scp" "scp:$dir/clean.scp" ark:/dev/null
cat "$dir"/{before,after} | "$python" -c '
before, after = (float(squares) / int(count) for squares, count in map(str.split, open(0)))
print(f"Held-out mean squared error: {before:.3f} for the input, {after:.3f} after the layer")
if not after < 0.7 * before:
    raise SystemExit("The layer should have taken away at least 30% of the error")' 2>>"$dir/log"
