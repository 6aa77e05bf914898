#!/usr/bin/env bash
# Fine-tunes a network in torch, writes it back as a Kaldi model, runs that file, and exports it to ONNX.
#
# Usage: egs/finetune/run.sh
# The network is egs/network's small CNN-TDNN. It learns which band of the demo's speech is the loudest.
# Results go to $EXP_DIR (default: egs/finetune/exp).
# The first run installs thconv[onnx,torch] in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
chosen=${THCONV:-}
# shellcheck source=egs/common.sh
. "$here/../common.sh"
if [[ -z $chosen ]] && ! "$python" -c 'import onnx, torch' 2>/dev/null; then
  "$here/../../bin/setup" onnx,torch
fi

echo "1. Fine-tuning"
"$python" "$here/../network/make_model.py" >"$dir/start.raw"
"$python" "$here/tune.py" "ark:$here/../demo/data/feats.ark" "$dir" 2>>"$dir/log"

echo "2. The written file"
thconv compute --frame-subsampling-factor=3 "$dir/tuned.raw" "ark:$dir/feats.ark" "ark:$dir/output.ark"
thconv compare --strict --tolerance=1e-3 "ark:$dir/output.ark" "ark:$dir/module.ark"
echo "   it gives what the torch module did"

echo "3. ONNX"
thconv export --frame-subsampling-factor=3 "$dir/tuned.raw" "$dir/tuned.onnx"

echo "Made in $dir: tuned.raw, tuned.onnx, output.ark and log"
