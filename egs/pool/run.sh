#!/usr/bin/env bash
# Callers send PCM bytes at their real pace to a server with one pool of streams: the load, and the delay.
#
# Usage: egs/pool/run.sh [MODEL-DIR AUDIO [CALLERS]]    for example: egs/pool/run.sh vosk-model speech.wav 100
# Without them it takes egs/audio's synthetic vowels and its small folder, and 24 callers.
# Results go to $EXP_DIR (default: egs/pool/exp).
# The first run installs thconv[audio] in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
[[ $# -ne 1 && $# -le 3 ]] || { echo "Usage: $0 [MODEL-DIR AUDIO [CALLERS]]" >&2 && exit 2; }
chosen=${THCONV:-}
# shellcheck source=egs/common.sh
. "$here/../common.sh"
if [[ -z $chosen ]] && ! "$python" -c 'import soundfile' 2>/dev/null; then
  "$here/../../bin/setup" audio
fi
model=${1:-$dir/model}
audio=${2:-$dir/vowels.wav}

echo "1. The model folder"
[[ $# -gt 0 ]] || "$python" "$here/../audio/make_folder.py" "$dir" 2>>"$dir/log"
thconv inspect "$model" | sed -n '2,8s/^/ /p'

echo "2. Live calls"
"$python" "$here/serve.py" "$model" "$audio" "${3:-24}" 2>>"$dir/log"
