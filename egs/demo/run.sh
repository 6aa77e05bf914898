#!/usr/bin/env bash
# Two convolution layers on real speech: a piped forward pass, a compiled plan, and a backward pass.
#
# Usage: egs/demo/run.sh [DIR]    (default: egs/demo/exp)
# The first run installs thconv in the checkout's .venv. To use another one, set THCONV to its path.
set -euo pipefail

demo=$(cd "$(dirname "$0")" && pwd)
dir=${1:-$demo/exp}
# shellcheck source=egs/common.sh
. "$demo/../common.sh"

cp "$demo"/conf/cnn{1,2}.config "$demo/data/feats.ark" "$dir"
cd "$dir"

thconv --version

echo "1. Random weights for two 3x3 layers"
thconv init --srand=1 --bias=cnn1.bias cnn1.config cnn1.params
thconv init --srand=2 cnn2.config cnn2.params

echo "2. Forward through both layers in a pipe, keeping every third frame"
thconv forward --bias=cnn1.bias cnn1.config cnn1.params ark:feats.ark ark:- |
  thconv forward --frame-subsampling-factor=3 cnn2.config cnn2.params ark:- ark,scp:output.ark,output.scp

# With half the output's sum of squares as the objective, the output is its own derivative.
echo "3. Backward through both layers in a pipe"
# The backward pass also needs the input of each layer, which the pipe above did not keep.
thconv forward --bias=cnn1.bias cnn1.config cnn1.params ark:feats.ark ark,scp:hidden.ark,hidden.scp
thconv backward --frame-subsampling-factor=3 --input-deriv=ark:- --params-deriv=cnn2.params_deriv \
  cnn2.config cnn2.params ark:hidden.ark ark:output.ark |
  thconv backward --input-deriv=ark:feats_deriv.ark --params-deriv=cnn1.params_deriv \
    --bias-deriv=cnn1.bias_deriv cnn1.config cnn1.params ark:feats.ark ark:-

echo "4. A plan of the second layer for one chunk: outputs t = 30, 33, ..., 177 from inputs t = 29 to 178"
thconv compile cnn2.config '(0,29:178)' '(0,30:177:3)' cnn2.plan
thconv inspect cnn2.plan
echo
sed 's/$/[29:178]/' hidden.scp >chunks.scp
thconv forward cnn2.plan cnn2.params scp:chunks.scp ark:chunks_output.ark

echo "5. The plan's rows equal those of the whole utterances, and the NumPy backend agrees"
sed 's/$/[10:59]/' output.scp | thconv compare ark:chunks_output.ark scp:-
thconv forward --backend=numpy --frame-subsampling-factor=3 cnn2.config cnn2.params ark:hidden.ark ark:- |
  thconv compare ark:output.ark ark:-

cat <<EOF

Made in $PWD, from $(wc -l <output.scp) utterances:
  output.ark, output.scp   the second layer's output: 20 heights of 64 filters a row
  feats_deriv.ark          the derivative by the features
  cnn*.params_deriv        the derivatives by the weights, summed over the utterances
  cnn2.plan                the plan, which Kaldi can read as a ConvolutionComputation
  log                      every command, with its messages
EOF
