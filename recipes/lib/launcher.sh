# shellcheck shell=bash disable=SC2034 # its variables are for the scripts that source it
# Kaldi's convention for $cmd, which both launchers follow:  [--option value]... [JOB=1:N] LOG COMMAND...

# shellcheck source=recipes/lib/process.sh
. "$(dirname "${BASH_SOURCE[0]}")/process.sh"

# Sets name, first, last, log, command_line and max_jobs_run. Gives other options to `take_option NAME VALUE`.
parse_arguments() {
  name='' first=1 last=1 max_jobs_run=''
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
      --max[-_]jobs[-_]run)
        [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "$1 is '${2:-}', but must be a whole number from 1 up" 2
        max_jobs_run=$2
        shift 2
        ;;
      -V) shift ;; # GridEngine's: pass the environment on, as both launchers do
      -pe)
        (($# > 2)) || die "$1 needs a name and a number" 2
        take_option --num-threads "$3"
        shift 3
        ;;
      -*)
        (($# > 1)) || die "$1 needs a value" 2
        take_option "${1//_/-}" "$2"
        shift 2
        ;;
      *)
        [[ -z $name && $1 =~ ^([A-Za-z_][A-Za-z_0-9]*)=([0-9]+)(:([0-9]+))?$ ]] || break
        name=${BASH_REMATCH[1]} first=$((10#${BASH_REMATCH[2]})) last=$((10#${BASH_REMATCH[4]:-$first}))
        ((1 <= first && first <= last)) || die "the range $1 must start at 1 or more, and must not fall" 2
        shift
        ;;
    esac
  done
  if (($# < 2)); then
    usage >&2
    die "expected a log file and a command" 2
  fi
  log=$1
  [[ $first == "$last" || $log == *"$name"* ]] || die "the log $log must hold $name, or the jobs would share it" 2
  command_line=$(join_words "${@:2}")
}

# Bash reads the words again, so an escaped | is a pipe. Only a word with spaces, or an empty one, is quoted.
join_words() {
  local word
  for word; do
    if [[ $word =~ ^[^[:space:]]+$ ]]; then
      printf '%s ' "$word"
    elif [[ $word == *'"'* ]]; then
      printf "'%s' " "$word"
    else
      printf '"%s" ' "$word"
    fi
  done
}

# for_job N TEXT: the text with N in place of every JOB.
for_job() {
  if [[ -n $name ]]; then printf '%s' "${2//$name/$1}"; else printf '%s' "$2"; fi
}

# Starts every log afresh, so that the end of an earlier run cannot pass for this one's.
start_logs() {
  local job file
  for ((job = first; job <= last; job++)); do
    file=$(for_job "$job" "$log")
    mkdir -p -- "$(dirname -- "$file")"
    printf '# %s\n' "$(for_job "$job" "$command_line")" >"$file"
  done
}

run_job() {
  local status=0 start=$SECONDS
  {
    printf '# Started at %s on %s\n#\n' "$(date)" "$HOSTNAME"
    bash -c "$(for_job "$1" "$command_line")" </dev/null || status=$?
    echo "# Accounting: time=$((SECONDS - start)) threads=${SLURM_CPUS_PER_TASK:-1}"
    echo "# Ended (code $status) at $(date), elapsed time $((SECONDS - start)) seconds"
  } >>"$(for_job "$1" "$log")" 2>&1
  return "$status"
}

# Exits with 1 unless every log ends in success. A job that was killed or never ran has no such ending.
# A site's epilog may add lines after it.
check_logs() {
  local job ending failed=()
  for ((job = first; job <= last; job++)); do
    ending=$(grep -aE '^# (Started|Ended) ' -- "$(for_job "$job" "$log")" | tail -n 1) || true
    [[ $ending == '# Ended (code 0) '* ]] || failed+=("$job")
  done
  ((${#failed[@]})) || return 0
  ((${#failed[@]} == 1)) || failed[0]='*'
  say "${#failed[@]} / $((last - first + 1)) failed, log is in $(for_job "${failed[0]}" "$log")" >&2
  exit 1
}
