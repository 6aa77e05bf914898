# shellcheck shell=bash disable=SC2034 # its variables are for the scripts that source it
# What the recipes share: options, the output folder, splitting, and running the jobs that are missing.
#
# A recipe sets `dir`, and defines three functions of the job's number:
#   job           does the work, perhaps on another machine, with the variables that `job_variables` names
#   job_outputs   prints the files that it makes, one a line
#   job_inputs    prints all that its result depends on

recipes=$(dirname "$(dirname "${BASH_SOURCE[0]}")")
# shellcheck source=recipes/lib/process.sh
. "$recipes/lib/process.sh"

# As in Kaldi's steps, ./path.sh says where the site's programs are. It is seldom written for set -eu.
if [[ -f path.sh ]]; then
  set +euo pipefail
  # shellcheck source=/dev/null
  . ./path.sh
  set -euo pipefail
fi

nj=4
cmd=$recipes/local.sh
stage=''
dir=''
job_variables=()
reserved=()
declare -A passed=() # the options that go on to thconv, by name

# parse_options "OWN..." "PASSED..." ARGUMENT...
# Takes `--name value` and `--name=value`. An own option sets its variable. The rest is left in `arguments`.
parse_options() {
  local own=" nj cmd stage $1 " known=" backend algorithm use-gpu allow-tf32 num-threads ${2//$'\n'/ } " name
  shift 2
  arguments=()
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
      --*)
        name=${1#--} name=${name//_/-}
        [[ $own$known == *" $name "* ]] || die "there is no option $1 (see '$0 --help')" 2
        [[ $# -gt 1 && $2 != --* ]] || die "$1 needs a value" 2
        if [[ $own == *" $name "* ]]; then printf -v "${name//-/_}" %s "$2"; else passed[$name]=$2; fi
        shift 2
        ;;
      *) arguments+=("$1") && shift ;;
    esac
  done
  require_value nj '[1-9][0-9]{0,5}' "a whole number from 1 up"
  require_value stage '(0|-?[1-9][0-9]{0,8})?' "a whole number"
  mapfile -t options < <(for name in "${!passed[@]}"; do echo "--$name=${passed[$name]}"; done | LC_ALL=C sort)
}

# require_value VARIABLE PATTERN DESCRIPTION
require_value() { [[ ${!1} =~ ^($2)$ ]] || die "--${1//_/-} is '${!1}', but must be $3" 2; }

# require_arguments NAME...
require_arguments() {
  ((${#arguments[@]} != $#)) || return 0
  usage >&2
  die "expected $*, but found ${#arguments[@]} arguments" 2
}

require_files() {
  local file
  for file; do
    [[ -z $file || (-f $file && -r $file) ]] || die "cannot read the file $file"
  done
}

# scp_of DATA: the features of a data directory, or an scp file itself.
scp_of() { if [[ -d $1 ]]; then echo "${1%/}/feats.scp"; else echo "${1#scp:}"; fi; }

# digest_files FILE...: a line for each one's contents. An empty name gives an empty line.
digest_files() {
  local file
  for file; do
    if [[ -n $file ]]; then sha256sum <"$file"; else echo; fi
  done
}

# Finds thconv and the launcher, and makes and locks DIR.
start() {
  thconv=$(command -v "${THCONV:-thconv}" || command -v "${THCONV:-$recipes/../.venv/bin/thconv}") ||
    die "cannot find ${THCONV:-thconv}: put it on PATH, or set THCONV to its path"
  [[ $thconv == /* ]] || thconv=$PWD/$thconv

  if [[ -f $cmd ]]; then launcher=("$(realpath -s -- "$cmd")"); else eval "launcher=($cmd)"; fi
  launcher[0]=$(PATH=$PATH:$recipes command -v "${launcher[0]:-}") || die "cannot find the launcher in --cmd '$cmd'"
  [[ -z ${passed[num-threads]:-} ]] || launcher+=(--num-threads "${passed[num-threads]}")
  [[ ${passed[use-gpu]:-no} == no ]] || launcher+=(--gpu 1)

  [[ -n $1 ]] || die "DIR is empty" 2
  dir=$(realpath -ms -- "$1")
  [[ $dir != *[,$'\n']* ]] || die "$dir holds a comma or a newline, which a table's name cannot"
  mkdir -p "$dir"/{log,jobs} || die "cannot make $dir"
  exec {lock}>"$dir/jobs/lock"
  # Local jobs inherit the lock, and those of a run that was just stopped need a moment to end.
  flock --wait 2 --conflict-exit-code 75 "$lock" || (($? != 75)) || die "another run is using $dir"

  # Kaldi's launchers put the log's name into a script unquoted, and replace any JOB in it. So they get a
  # plain name for DIR: a link in the working directory, which the nodes share.
  plain_dir=${dir#"$PWD"/}
  if [[ ($plain_dir == *JOB* || ! $plain_dir =~ ^[A-Za-z0-9_/][A-Za-z0-9_./-]*$) && -w . ]]; then
    plain_dir=.thconv-$$-$RANDOM
    ln -s "$dir" "$plain_dir"
    trap 'rm -f "$plain_dir"' EXIT
  fi
  on_signal stop_children
}

# fail_with_logs LOG...: shows the first one's faults, and names the first few.
fail_with_logs() {
  grep -ahs -m 3 -E '^(ERROR|slurmstepd)' "$1" | sed 's/^/  /' >&2 || true
  local more=''
  (($# <= 3)) || more=" and $(($# - 3)) more logs"
  die "failed; see ${*:1:3}$more"
}

# logged NAME ARGUMENT...: runs thconv here, into DIR/log/NAME.log.
logged() {
  "$thconv" "${@:2}" 2>"$dir/log/$1.log" &
  wait $! || fail_with_logs "$dir/log/$1.log"
}

# split_data ARGUMENT...: makes DIR/split/JOB/{feats.scp,paired.scp,digest}, and lowers nj if it must.
# It refuses an input that is among `reserved`, the files and folders that the recipe replaces or removes.
split_data() {
  local options=() file
  for file in "${reserved[@]}" "$dir/jobs"; do options+=(--reserve="$file"); done
  logged split split-scp --nj="$nj" "${options[@]}" "$@" "$dir/split"
  show_warnings "$dir/log/split.log"
  nj=$(<"$dir/split/num_jobs")
}

show_warnings() { awk '/^WARNING/ && ++n <= 5; END { if (n > 5) print "... and", n - 5, "more warnings" }' "$@" >&2; }

# A job that succeeds leaves a receipt: a digest of its inputs, then the sizes of its outputs.
receipt() {
  local outputs
  mapfile -t outputs < <(job_outputs "$1")
  echo "${wanted[$1]}"
  stat --dereference --format=%s -- "${outputs[@]}" 2>&1
}

is_done() { [[ -f $dir/jobs/$1.done && $(<"$dir/jobs/$1.done") == "$(receipt "$1")" ]]; }

# Sets `missing` to the jobs that have no receipt for the present inputs.
find_missing() {
  local n
  wanted=() missing=()
  for ((n = 1; n <= nj; n++)); do
    wanted[n]=$({ echo "$dir $nj" && cat "$dir/split/$n/digest" && job_inputs "$n"; } | sha256sum)
    is_done "$n" || missing+=("$n")
  done
}

run_job() {
  if is_done "$1"; then return; fi
  : >"$dir/jobs/$1.done"
  job "$1"
  receipt "$1" >"$dir/jobs/$1.done"
}

# The launcher runs this script, so no name passes through its quoting, and a fault anywhere in a pipe counts.
job_script() {
  echo 'set -euo pipefail'
  printf 'cd %q\n' "$PWD"
  declare -p thconv dir options wanted "${job_variables[@]}"
  declare -f job job_outputs receipt is_done run_job
  # shellcheck disable=SC2016
  echo 'run_job "$1"'
}

# run_jobs NAME: runs those that are missing, into DIR/log/NAME.JOB.log.
run_jobs() {
  local log=$dir/log/$1 n kept=() failed=() status=0 messages
  find_missing
  ((${#missing[@]} == nj)) || say "$((nj - ${#missing[@]})) of $nj jobs were done earlier"
  ((${#missing[@]})) || return 0

  # A launcher takes one range. Finished jobs inside it return at once, and get their logs back afterwards.
  for ((n = missing[0]; n < missing[-1]; n++)); do
    if is_done "$n" && [[ -f $log.$n.log ]]; then mv "$log.$n.log" "$log.$n.kept" && kept+=("$n"); fi
  done
  job_script >"$dir/jobs/job.sh"
  "${launcher[@]}" "JOB=${missing[0]}:${missing[-1]}" "$plain_dir/log/$1.JOB.log" \
    bash "$plain_dir/jobs/job.sh" JOB 2>"$dir/log/launcher.log" &
  wait $! || status=$?
  for n in "${kept[@]}"; do mv "$log.$n.kept" "$log.$n.log"; done

  messages=$(<"$dir/log/launcher.log")
  [[ -z $messages ]] || echo "${messages//"$plain_dir/log/"/"$dir/log/"}" >&2
  for n in "${missing[@]}"; do
    is_done "$n" || failed+=("$log.$n.log")
  done
  ((${#failed[@]} == 0)) || fail_with_logs "${failed[@]}"
  ((status == 0)) || die "the launcher exited with status $status; see $log.*.log"
}
