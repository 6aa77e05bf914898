#!/usr/bin/env bash
# Runs a data directory through a network or one layer, in parallel jobs, to DIR/output.scp.
#
# Usage: compute_output.sh [OPTIONS] DATA MODEL DIR
#  e.g.: compute_output.sh --nj 8 --frame-subsampling-factor 3 data/test exp/tdnn/final.mdl exp/tdnn/output
#        compute_output.sh --params params.mat data/test conv.config exp/conv/output
#
# DATA is a folder with feats.scp, or an scp file. MODEL is an nnet3 model, or a folder with final.raw or
# final.mdl; with --params it is a layer. A rerun does only the jobs that are missing or out of date.
# As in Kaldi's steps, the features get the CMVN that a cmvn_opts beside the model asks for, by DATA/cmvn.scp.
#
#   --nj N                     the number of jobs (4)
#   --cmd CMD                  the launcher: local.sh (default), slurm.sh, or Kaldi's, with its options
#   --stage N                  1 splits and computes (default); 2 only merges, if the jobs are up to date
#   --params FILE              a layer's parameters
#   --bias FILE                a layer's bias
#   --ivectors SCP             an i-vector for each utterance, or for each speaker of DATA/utt2spk
#   --online-ivector-dir DIR   with ivector_online.scp and ivector_period
#   --cmvn false               take the features as they are, since they have been normalized
#
# These go to `thconv compute` or `thconv forward`, each with a value, as in --apply-exp true:
#   --frame-subsampling-factor --strict --num-threads --backend --algorithm --use-gpu --allow-tf32 --precision
#   a network: --output-node --use-priors --acoustic-scale --apply-exp --frames-per-chunk --looped
#              --extra-left-context[-initial] --extra-right-context[-final]
#   a layer:   --edges --row-order
set -euo pipefail
# shellcheck source=recipes/lib/recipe.sh
. "$(dirname "$(readlink -f "$0")")/lib/recipe.sh"

params=''
bias=''
ivectors=''
online_ivector_dir=''
cmvn=true

parse_options "params bias ivectors online-ivector-dir cmvn" \
  "frame-subsampling-factor strict output-node use-priors acoustic-scale apply-exp frames-per-chunk edges row-order
  precision looped extra-left-context extra-right-context extra-left-context-initial extra-right-context-final" "$@"
require_arguments DATA MODEL DIR
require_value cmvn 'true|false' "true or false"
feats=$(scp_of "${arguments[0]}")
model=${arguments[1]}
if [[ -d $model ]]; then
  if [[ -f $model/final.raw ]]; then model+=/final.raw; else model+=/final.mdl; fi
fi
ivectors=${ivectors#scp:}
data_dir=$(dirname -- "$feats") model_dir=$(dirname -- "$model")

[[ -z $bias || -n $params ]] || die "--bias is for a layer, which also needs --params" 2
[[ -z $params || -z $ivectors$online_ivector_dir ]] || die "a layer takes no i-vectors" 2
[[ -z $ivectors || -z $online_ivector_dir ]] || die "give --ivectors or --online-ivector-dir, not both" 2
((${stage:-1} <= 2)) || die "--stage is $stage, but the last is 2" 2
require_files "$feats" "$model" "$params" "$bias" "$ivectors"

split_options=(--strict="${passed[strict]:-false}")
[[ ! -f $data_dir/utt2spk ]] || split_options+=(--utt2spk="$data_dir/utt2spk")
[[ -n $params || $cmvn == false ]] || split_options+=(--cmvn-of="$model_dir")
ivector_option=''
if [[ -n $ivectors ]]; then
  ivector_option=--ivectors
  split_options+=(--paired="$ivectors")
elif [[ -n $online_ivector_dir ]]; then
  require_files "$online_ivector_dir"/{ivector_online.scp,ivector_period}
  ivector_option=--online-ivectors
  split_options+=(--paired="$online_ivector_dir/ivector_online.scp")
  options+=(--online-ivector-period="$(tr -d '[:space:]' <"$online_ivector_dir/ivector_period")")
fi

# extractor_id FOLDER: the checksum by which Kaldi's steps know an i-vector extractor, if the folder has one.
extractor_id() {
  if [[ -f $1/final.ie.id ]]; then
    tr -cd '[:alnum:]' <"$1/final.ie.id"
  elif [[ -f $1/ivector_extractor/final.ie ]]; then
    md5sum <"$1/ivector_extractor/final.ie" | cut -c -32
  fi
}
if [[ -n $ivector_option ]]; then
  ivector_dir=${online_ivector_dir:-$(dirname -- "$ivectors")}
  given=$(extractor_id "$ivector_dir") trained=$(extractor_id "$model_dir")
  [[ -z $given || -z $trained || $given == "$trained" ]] ||
    die "$model was trained with another extractor than made $ivector_dir (see final.ie.id): use the model's own"
fi

job_variables=(model params bias ivector_option)
job() {
  local tables=("scp:$dir/split/$1/feats.scp" "ark,scp:$dir/output.$1.ark,$dir/output.$1.scp")
  if [[ -n $params ]]; then
    "$thconv" forward "${options[@]}" --bias="$bias" "$model" "$params" "${tables[@]}"
  else
    "$thconv" compute "${options[@]}" ${ivector_option:+"$ivector_option=scp:$dir/split/$1/paired.scp"} \
      "$model" "${tables[@]}"
  fi
}
job_outputs() { printf '%s\n' "$dir/output.$1".{ark,scp}; }
weights=$(digest_files "$model" "$params" "$bias")
job_inputs() { printf '%s\n' "$weights" "$ivector_option" "${options[@]}"; }

start "${arguments[2]}"
[[ ! $feats -ef $dir/output.scp ]] || die "$feats is both the input and the output"
reserved=("$dir"/output.scp "$dir"/output.*.{ark,scp})
split_data "${split_options[@]}" --also-reads={"$model","$params","$bias"} "$feats"
rm -f "$dir/output.scp"

if ((${stage:-1} <= 1)); then
  say "stage 1: computing in $nj jobs"
  run_jobs compute_output
fi

say "stage 2: merging"
find_missing
((${#missing[@]} == 0)) || die "these jobs are missing or out of date: ${missing[*]}; run again without --stage"
for ((n = 1; n <= nj; n++)); do
  cat "$dir/output.$n.scp"
  [[ ! -f $dir/log/compute_output.$n.log ]] || show_warnings "$dir/log/compute_output.$n.log"
done >"$dir/jobs/merged.scp"
for ((n = nj + 1; ; n++)); do # what a run with more jobs left
  [[ -e $dir/jobs/$n.done ]] || break
  rm -f "$dir/output.$n".{ark,scp} "$dir/jobs/$n.done" "$dir/log/compute_output.$n.log"
done
mv "$dir/jobs/merged.scp" "$dir/output.scp"
say "wrote $(wc -l <"$dir/output.scp") utterances to $dir/output.scp"
