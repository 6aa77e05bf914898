#!/usr/bin/env bash
# Makes feats.ark again. Needs Kaldi's programs on PATH, and Debian's pocketsphinx-testdata.
set -euo pipefail
cd "$(dirname "$0")"

clips=/usr/share/pocketsphinx/test/data/librivox

for wav in "$clips"/*.wav; do
  number=${wav##*-}
  echo "austen-${number%.wav} $wav"
done |
  compute-fbank-feats --num-mel-bins=40 --dither=0 scp:- ark:- |
  copy-feats --compress=true ark:- ark:feats.ark
