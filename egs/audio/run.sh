#!/usr/bin/env bash
# From an audio file and a model folder to a picture of the network's output.
#
# Usage: egs/audio/run.sh [MODEL-DIR AUDIO]    for example: egs/audio/run.sh vosk-model speech.wav
# Without them it makes a recording of synthetic vowels, and a small folder that tells them apart.
# Results go to $EXP_DIR (default: egs/audio/exp).
# The first run installs thconv[audio,plot] in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
[[ $# -eq 0 || $# -eq 2 ]] || { echo "Usage: $0 [MODEL-DIR AUDIO]" >&2 && exit 2; }
chosen=${THCONV:-}
# shellcheck source=egs/common.sh
. "$here/../common.sh"
if [[ -z $chosen ]] && ! "$python" -c 'import matplotlib, soundfile' 2>/dev/null; then
  "$here/../../bin/setup" audio,plot
fi
model=${1:-$dir/model}
audio=${2:-$dir/vowels.wav}
labels=

echo "1. The model folder"
if [[ $# -eq 0 ]]; then
  "$python" "$here/make_folder.py" "$dir" 2>>"$dir/log"
  labels=$dir/labels.txt
fi
thconv inspect "$model" | sed -n '2,8s/^/ /p'

echo "2. From audio to the network's output"
thconv compute-audio "$model" "$audio" "ark:$dir/output.ark"

echo "3. The picture"
"$python" "$here/plot.py" "$audio" "ark:$dir/output.ark" "$dir/output.png" "$labels" 2>>"$dir/log"

echo "Made in $dir: output.ark, output.png and log"
