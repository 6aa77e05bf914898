#!/usr/bin/env bash
# Creates a small CNN-TDNN from a config and trains it to tell five vowels apart. Then it gives the network a new
# output layer, and trains only that for three other vowels. It needs no Kaldi.
#
# Usage: egs/train/run.sh
# Results go to $EXP_DIR (default: egs/train/exp).
# The first run installs thconv[audio,onnx,torch] in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
chosen=${THCONV:-}
# shellcheck source=egs/common.sh
. "$here/../common.sh"
if [[ -z $chosen ]] && ! "$python" -c 'import onnx, soundfile, torch' 2>/dev/null; then
  "$here/../../bin/setup" audio,onnx,torch
fi
cd "$dir"

# From TASK.0.raw to TASK.raw, which `thconv compute` then runs.
train_and_test() {
  "$python" "$here/train.py" "$1.0.raw" "data/$1_train" "$1.raw" 2>>log
  thconv compute --frame-subsampling-factor=3 "$1.raw" "scp:data/$1_train/feats.scp" ark:- |
    thconv compare --strict --tolerance=1e-3 ark:- "ark:$1.raw.ark"
  echo "   the written model computes what the torch module does"
  thconv compute --frame-subsampling-factor=3 "$1.raw" "scp:data/$1_test/feats.scp" "ark:$1.test.ark"
  "$python" "$here/score.py" "ark:$1.test.ark" "ark:data/$1_test/labels.ark" 2>>log
}

echo "1. Recordings and their features"
"$python" "$here/make_data.py" data 2>>log
for data in data/{first,second}_{train,test}; do
  thconv compute-fbank-feats --sample-frequency=8000 --num-mel-bins=24 --snip-edges=false --dither=0 \
    "scp:$data/wav.scp" "ark,scp:$data/feats.ark,$data/feats.scp"
done

echo "2. A new network"
thconv inspect --frame-subsampling-factor=3 "$here/network.config" | sed -n '2,4s/^/ /p'
thconv init "$here/network.config" first.0.raw
train_and_test first

echo "3. A new output layer, with the rest frozen"
thconv copy --edits='set-learning-rate-factor learning-rate-factor=0' first.raw - |
  thconv init --base=- "$here/new_output.config" second.0.raw
train_and_test second

echo "4. ONNX"
thconv export --frame-subsampling-factor=3 second.raw second.onnx

echo "Made in $dir: first.raw, second.raw, second.onnx, data and log"
