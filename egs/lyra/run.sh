#!/usr/bin/env bash
# Lyra's conditioning stack in each precision, offline and then a frame at a time, comparing the two.
#
# Usage: egs/lyra/run.sh [MODEL-DIR [WAV...]]    for example: egs/lyra/run.sh lyra/wavegru speech.wav
# Without MODEL-DIR it makes random weights of the real shape, and without WAV a synthetic sound.
# docs/lyra.md says where Lyra's weights are. Results go to $EXP_DIR (default: egs/lyra/exp).
# Set EXPONENT_BITS for a model whose fixed16 files were not written with Lyra's.
# The first run installs thconv in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${EXP_DIR:-$here/exp}
model=${1:-$dir/random}
wavs=("${@:2}")
# shellcheck source=egs/common.sh
. "$here/../common.sh"

if [[ -z ${1:-} ]]; then
  echo "No MODEL-DIR was given: making random block-sparse weights of Lyra's shape in $model"
  "$python" -c 'import sys, thconv_cli; thconv_cli.ConditioningWeights.random().write(sys.argv[1])' "$model"
fi

biases=("$model"/*_conv1d_bias.raw.gz)
if [[ ! -f ${biases[0]} ]]; then
  echo "$model has no PREFIX_conv1d_bias.raw.gz, so it holds no Lyra model" >>"$dir/log"
  exit 1
fi
prefix=$(basename "${biases[0]}" _conv1d_bias.raw.gz)

echo "1. Features for the model $prefix"
num_bins=$("$python" -c 'import sys, thconv_cli
print(thconv_cli.ConditioningWeights.read(*sys.argv[1:]).num_features)' "$model" "$prefix" 2>>"$dir/log")
"$python" "$here/features.py" --num-bins="$num_bins" -- ${wavs[@]+"${wavs[@]}"} >"$dir/feats.ark" 2>>"$dir/log"

echo "2. Offline, against a stream of one frame at a time"
for precision in float bfloat16 fixed16; do
  options=(--prefix="$prefix" --precision="$precision" --exponent-bits="${EXPONENT_BITS:-}")
  tolerance=1e-5
  [[ $precision != fixed16 ]] || tolerance=0

  thconv condition "${options[@]}" "$model" "ark:$dir/feats.ark" "ark:$dir/$precision.ark"
  thconv copy-feats --split=1 "ark:$dir/feats.ark" ark:- |
    thconv condition --streaming "${options[@]}" "$model" ark:- ark:- |
    thconv copy-feats --join ark:- ark:- |
    thconv compare --tolerance="$tolerance" ark:- "ark:$dir/$precision.ark"
  echo "   $precision: they agree (tolerance $tolerance)"
done

grep WARNING "$dir/log" | sort -u >&2 || true
echo "Made in $dir: feats.ark, an archive for each precision with eight rows a frame, and log"
