#!/usr/bin/env bash
# Runs jobs on this machine, with the arguments of Kaldi's run.pl.
#
# Usage: local.sh [--max-jobs-run N] [JOB=1:N] LOG COMMAND...
#  e.g.: local.sh JOB=1:4 log/copy.JOB.log thconv copy-feats scp:feats.JOB.scp ark:- \| gzip \> JOB.ark.gz
#
# It runs as many jobs at once as there are cores, divided by --num-threads, and with --gpu 1 no more than there
# are GPUs. Other options, such as --mem, are ignored. The exit status is 0 if every job's was.
set -euo pipefail
# shellcheck source=recipes/lib/launcher.sh
. "$(dirname "$(readlink -f "$0")")/lib/launcher.sh"

num_threads=1
gpus=0
take_option() {
  [[ $1 != --num-threads ]] || num_threads=$2
  [[ $1 != --gpu ]] || gpus=$2
  [[ $gpus =~ ^(0|[1-9][0-9]*)$ ]] || die "$1 is '$2', but must be a whole number" 2
  [[ $num_threads =~ ^[1-9][0-9]*$ ]] || die "$1 is '$2', but must be a whole number from 1 up" 2
}
parse_arguments "$@"

# nproc would answer with OpenMP's settings, which are meant for the jobs.
cores=$(OMP_NUM_THREADS='' OMP_THREAD_LIMIT='' nproc)
slots=$((cores / num_threads))
if ((gpus)) && listed=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU'); then
  slots=$((listed / gpus < slots ? listed / gpus : slots))
fi
slots=${max_jobs_run:-$((slots ? slots : 1))}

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
