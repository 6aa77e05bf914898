#!/usr/bin/env bash
# Several recordings, fed at their real pace through one pool of streams: the load, and the delay.
#
# Usage: egs/pool/run.sh [MODEL [STREAMS]]    for example: egs/pool/run.sh exp/tdnn/final.mdl 40
# Without MODEL it takes egs/network's small CNN-TDNN. The speech is the demo's, and any i-vectors are random.
# Results go to $EXP_DIR (default: egs/pool/exp).
# The first run installs thconv in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
# shellcheck source=egs/common.sh
. "$here/../common.sh"
model=${1:-$dir/final.raw}

echo "1. The model and its inputs"
[[ -n ${1:-} ]] || thconv init "$here/../network/network.config" "$model"
"$python" "$here/../network/make_inputs.py" --fit "$model" "ark:$here/../demo/data/feats.ark" "$dir" 2>>"$dir/log"

echo "2. Live, 30 ms at a time"
OPENBLAS_NUM_THREADS=1 "$python" "$here/serve.py" "$model" "ark:$dir/feats.ark" "${2:-10}" 2>>"$dir/log"
