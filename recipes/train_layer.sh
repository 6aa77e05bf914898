#!/usr/bin/env bash
# Trains one convolution layer towards targets, by gradient descent on the mean squared error.
# Each job runs `forward | sum | backward` on its part of the data, and the jobs' gradients are summed.
#
# Usage: train_layer.sh [OPTIONS] DATA TARGETS CONFIG DIR
#  e.g.: train_layer.sh --nj 8 --num-iters 30 data/noisy data/clean conv.config exp/denoise
#
# DATA and TARGETS are folders with feats.scp, or scp files. It writes DIR/final.params, DIR/final.bias and
# DIR/loss. A rerun goes on from the last finished iteration. It starts again if the data, the config or any
# option but --num-iters and --cmd has changed.
#
#   --nj N               the number of jobs (4)
#   --cmd CMD            the launcher: local.sh (default), slurm.sh, or Kaldi's, with its options
#   --stage N            do the iterations from N on again; the first is 1
#   --num-iters N        the number of steps, each over all the data (20)
#   --learning-rate R    the step for a unit of gradient (auto: a stable one, from the features' power)
#   --momentum M         the share of the last step that is added to the next (0)
#   --train-bias BOOL    if false, the layer has no bias (true)
#   --init-params FILE   start from these, and not from `thconv init`
#   --init-bias FILE     likewise
#   --srand N            the seed for `thconv init` (0)
#
# These go to `thconv forward` and `thconv backward`:
#   --frame-subsampling-factor --edges --num-threads --backend --algorithm --use-gpu --allow-tf32
set -euo pipefail
# shellcheck source=recipes/lib/recipe.sh
. "$(dirname "$(readlink -f "$0")")/lib/recipe.sh"

num_iters=20
learning_rate=auto
momentum=0
train_bias=true
init_params=''
init_bias=''
srand=0

parse_options "num-iters learning-rate momentum train-bias init-params init-bias srand" \
  "frame-subsampling-factor edges" "$@"
require_arguments DATA TARGETS CONFIG DIR
feats=$(scp_of "${arguments[0]}")
targets=$(scp_of "${arguments[1]}")
config=${arguments[2]}

require_value num_iters '[1-9][0-9]{0,8}' "a whole number from 1 up"
require_value learning_rate 'auto|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?' "auto, or a number such as 0.01"
require_value momentum '0|0?\.[0-9]+' "a number from 0 to below 1, such as 0.9"
require_value train_bias 'true|false' "true or false"
[[ $train_bias == true || -z $init_bias ]] || die "--init-bias needs --train-bias true" 2
require_files "$feats" "$targets" "$config" "$init_params" "$init_bias"

# DIR/iters/I holds the weights after I iterations, and the loss before the last of them.
# It is made as DIR/iters/next and then renamed, so it is there only if it is whole.
job_variables=(config iter train_bias)
job() {
  local now=$dir/iters/$((iter - 1)) part=$dir/split/$1 out=$dir/jobs/$1 bias=''
  [[ $train_bias == false ]] || bias=$now/bias
  "$thconv" forward "${options[@]}" --bias="$bias" "$config" "$now/params" "scp:$part/feats.scp" ark:- |
    "$thconv" sum --scales=1,-1 --totals="$out.totals" ark:- "scp:$part/paired.scp" ark:- |
    "$thconv" backward "${options[@]}" --params-deriv="$out.params" --bias-deriv="$out.bias" \
      "$config" "$now/params" "scp:$part/feats.scp" ark:-
}
job_outputs() { printf '%s\n' "$dir/jobs/$1".{params,bias,totals}; }
job_inputs() { echo "$settings $iter" && digest_files "$dir/iters/$((iter - 1))"/{params,bias}; }

initialise() {
  local next=$dir/iters/next
  mkdir -p "$next"
  logged init init --srand="$srand" --bias="$next/random.bias" "$config" "$next/random.params"
  logged init.params sum --strict "${init_params:-$next/random.params}" "$next/params"
  logged init.bias sum --strict "${init_bias:-$next/random.bias}" "$next/bias"
  rm "$next"/random.*
  mv "$next" "$dir/iters/0"
}

start "${arguments[3]}"
for file in "$init_params" "$init_bias"; do
  [[ -z $file || ! $(realpath -- "$file") =~ ^"$(realpath "$dir")"/(final\.|runs/) ]] ||
    die "$file belongs to this DIR: to go on from it, raise --num-iters or give another DIR"
done
reserved=("$dir"/{final.params,final.bias,loss,runs})
split_data --strict --paired="$targets" --also-reads={"$config","$init_params","$init_bias"} "$feats"
settings=$({
  printf '%s\n' "$nj" "$learning_rate" "$momentum" "$train_bias" "$srand" "${options[@]}"
  digest_files "$config" "$init_params" "$init_bias"
  for ((n = 1; n <= nj; n++)); do cat "$dir/split/$n/digest"; done
} | sha256sum)

# DIR/iters is a link to a folder for these very settings, so a mistyped option loses no training.
run=runs/${settings:0:16}
finished=-1
while [[ -d $dir/$run/$((finished + 1)) ]]; do finished=$((finished + 1)); done
((${stage:-1} <= 1 || stage <= finished + 1)) ||
  die "--stage $stage needs iteration $((stage - 1)), which has not been done with this data and these options"

rm -f "$dir"/{final.params,final.bias,loss}
if [[ -d $dir/iters/1 && ! $dir/iters -ef $dir/$run ]]; then
  say "the data, the config or the options have changed; the last run stays in $dir/$(readlink "$dir/iters")"
fi
mkdir -p "$dir/$run"
ln -sfT "$run" "$dir/iters"
if ((finished < 0)); then
  initialise
  finished=0
fi
if [[ -n $stage ]]; then
  for (( ; finished >= stage && finished > 0; finished--)); do rm -r "$dir/iters/$finished"; done
  rm -f "$dir"/jobs/*.done
fi
step_options=(--print-args=false --momentum="$momentum" --train-bias="$train_bias")
if [[ $learning_rate == auto ]]; then
  [[ -f $dir/iters/0/power ]] || logged power sum --totals="$dir/iters/0/power" "scp:$feats" ark:/dev/null
  step_options+=(--power="$dir/iters/0/power")
else
  step_options+=(--learning-rate="$learning_rate")
fi
parts=()
for ((n = 1; n <= nj; n++)); do parts+=("$dir/jobs/$n"); done
say "training in $nj jobs; iterations done earlier: $finished"

for ((iter = finished + 1; iter <= num_iters; iter++)); do
  rm -rf "$dir/iters/$iter"
  run_jobs "train.$iter"
  "$thconv" descend "${step_options[@]}" "$iter" "$dir/iters" "${parts[@]}"
done

for ((iter = 1; iter <= num_iters; iter++)); do cat "$dir/iters/$iter/loss"; done >"$dir/loss"
[[ $train_bias == false ]] || logged final copy "$dir/iters/$num_iters/bias" "$dir/final.bias"
logged final copy "$dir/iters/$num_iters/params" "$dir/final.params"
say "wrote $dir/final.params"
