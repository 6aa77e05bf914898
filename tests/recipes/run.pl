#!/usr/bin/env bash
# Stands in for Kaldi's run.pl, with the habits that a recipe must allow for: the log's name goes to bash
# unquoted, every JOB in a path is replaced, and a pipe's status is that of its last command.
# It notes its arguments in ./calls, and fails the jobs whose log's name matches the pattern $FAIL.
echo "$*" >>calls
while [[ $1 == --* ]]; do shift 2; done
range=${1#JOB=} status=0
for job in $(seq "${range%:*}" "${range#*:}"); do
  log=${2//JOB/$job} words="${*:3}"
  [[ -z ${FAIL:-} || ! $log =~ $FAIL ]] || words=false
  echo "# $words" >"$log"
  bash <<<"( ${words//JOB/$job} ) 2>>$log >>$log" || status=1
done
exit "$status"
