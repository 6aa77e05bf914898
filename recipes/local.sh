#!/usr/bin/env bash
# Runs jobs on this machine, with the arguments of Kaldi's run.pl.
#
# Usage: local.sh [--max-jobs-run N] [JOB=1:N] LOG COMMAND...
#  e.g.: local.sh JOB=1:4 log/copy.JOB.log thconv copy-feats scp:feats.JOB.scp ark:- \| gzip \> JOB.ark.gz
#
# It runs as many jobs at once as there are cores, divided by --num-threads. Other options, such as --mem, are
# ignored. The exit status is 0 if every job's was.
set -euo pipefail
# shellcheck source=recipes/lib/launcher.sh
. "$(dirname "$(readlink -f "$0")")/lib/launcher.sh"

num_threads=1
take_option() {
  [[ $1 != --num-threads ]] || num_threads=$2
  [[ $num_threads =~ ^[1-9][0-9]*$ ]] || die "$1 is '$2', but must be a whole number from 1 up" 2
}
parse_arguments "$@"

# nproc would answer with OpenMP's settings, which are meant for the jobs.
cores=$(OMP_NUM_THREADS='' OMP_THREAD_LIMIT='' nproc)
slots=${max_jobs_run:-$((cores > num_threads ? cores / num_threads : 1))}

on_signal stop_children
start_logs
for ((job = first; job <= last; job++)); do
  while (($(jobs -pr | wc -l) >= slots)); do
    wait -n || true
  done
  run_job "$job" &
done
wait
check_logs
