#!/usr/bin/env bash
# Submits one Slurm job array and waits for it, with the arguments of Kaldi's slurm.pl.
#
# Usage: slurm.sh [OPTIONS] [JOB=1:N] LOG COMMAND...
#  e.g.: slurm.sh --mem 2G --partition cpu JOB=1:40 log/copy.JOB.log thconv copy-feats scp:JOB.scp ark:JOB.ark
#
#   --max-jobs-run N    run at most N at once
#   --num-threads N     sbatch's --cpus-per-task=N
#   --gpu N             sbatch's --gpus=N
#   --NAME VALUE        any other goes to sbatch as --NAME=VALUE: --mem, --time, --partition, --account
#
# The nodes must share the working directory and the logs. Ctrl-C cancels the jobs.
set -euo pipefail
# shellcheck source=recipes/lib/launcher.sh
. "$(dirname "$(readlink -f "$0")")/lib/launcher.sh"

sbatch_options=()
take_option() {
  case $1 in
    --num-threads) sbatch_options+=("--cpus-per-task=$2") ;;
    --gpu) [[ $2 == 0 ]] || sbatch_options+=("--gpus=$2") ;;
    --config) die "--config is for Kaldi's slurm.pl; give sbatch's options directly, as in --partition cpu" 2 ;;
    --*) sbatch_options+=("$1=$2") ;;
    *) sbatch_options+=("$1" "$2") ;;
  esac
}
parse_arguments "$@"
command -v sbatch >/dev/null || die "sbatch is not on PATH; local.sh runs jobs without Slurm"

batch_script() {
  echo '#!/usr/bin/env bash'
  declare -p name log command_line
  declare -f for_job run_job
  # shellcheck disable=SC2016
  echo 'run_job "$SLURM_ARRAY_TASK_ID"'
}

# A controller that does not answer has not finished the jobs.
is_queued() {
  local arrays
  arrays=$(squeue "${cluster[@]}" --noheader --all --user="$UID" --format=%F) || return 0
  grep -qx "$array" <<<"$arrays"
}

cancel() { [[ -z ${array:-} ]] || scancel "${cluster[@]}" "$array"; }

# The user's defaults for these two could hide the array.
unset "${!SQUEUE_@}" "${!SCANCEL_@}"
cluster=()
on_signal cancel
start_logs
# Slurm's own messages, as on a time limit, go to the job's log too.
array=$(batch_script | sbatch --parsable --export=ALL --job-name="$(basename -- "$log" .log)" \
  --output="$(for_job %a "${log//%/%%}")" --open-mode=append \
  --array="$first-$last${max_jobs_run:+%$max_jobs_run}" "${sbatch_options[@]}") || die "sbatch refused the jobs"
[[ $array != *\;* ]] || cluster=(--clusters="${array#*;}")
array=${array%%;*}
say "submitted job array $array"

# sbatch --wait looks so seldom that it would add up to half a minute to each iteration of training.
while is_queued; do
  sleep $((SECONDS < 100 ? 1 + SECONDS / 10 : 10)) &
  wait
done
check_logs
