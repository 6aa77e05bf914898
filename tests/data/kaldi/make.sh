#!/usr/bin/env bash
# Makes the files beside it again. Needs Kaldi's programs and thconv on PATH.
# thconv only converts the request; the component and all results are written by Kaldi.
set -euo pipefail
cd "$(dirname "$0")"
driver=$(../../../tools/kaldi-driver/build.sh)

nnet3-init --srand=1 - - <<EOF | nnet3-copy --binary=false - - >net.txt
input-node name=input dim=10
component name=conv type=TimeHeightConvolutionComponent num-filters-in=2 num-filters-out=3 height-in=5 \
height-out=3 height-subsample-out=2 time-offsets=-1,0,1 height-offsets=-1,0,1 required-time-offsets=0 \
bias-stddev=1 max-change=0.75 learning-rate-factor=0.5 max-memory-mb=0.001
component-node name=conv component=conv input=input
output-node name=output input=conv
EOF
nnet3-copy net.txt net.bin

# Cut the component out of each network, and its model out of the component.
cut_out() { python3 -c 'import re, sys
data, tag = sys.stdin.buffer.read(), sys.argv[1].encode()
mark = data[:2] * data.startswith(b"\0B")
sys.stdout.buffer.write(mark + re.search(b"(?s)<%s> .*</%s> " % (tag, tag), data)[0])' "$1"; }

for form in txt bin; do
  binary=$([[ $form == bin ]] && echo true || echo false)
  cut_out TimeHeightConvolutionComponent <"net.$form" >"component.$form"
  cut_out ConvolutionModel <"net.$form" >"model.$form"
  "$driver" --binary="$binary" --max-memory-mb=0.001 compile "model.$form" \
    'thconv copy input.idx - |' 'thconv copy output.idx - |' {computation,io,{in,out}put_modified}."$form"
done
rm net.txt net.bin

# Any numbers serve as data: 20 x 10 for the input grid, and 8 x 9 for the output derivative.
numbers() { awk -v rows="$1" -v cols="$2" 'BEGIN { print "["
  for (i = 1; i <= rows * cols; i++) printf "%.2f%s", sin(i * i), i % cols ? " " : "\n"; print "]" }'; }
numbers 20 10 | copy-matrix - input.mat
numbers 8 9 | copy-matrix - output_deriv.mat
"$driver" run computation.bin 'thconv copy --part=params component.bin - |' input.mat output_deriv.mat \
  output.mat input_deriv.mat params_deriv.mat </dev/null
