# shellcheck shell=bash
# How the recipes and the launchers end: on a fault, and on a signal.

say() { printf '%s: %s\n' "${0##*/}" "$*"; }

# die MESSAGE [STATUS]
die() {
  printf 'ERROR (%s) %s\n' "${0##*/}" "$1" >&2
  exit "${2:-1}"
}

# The comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# stop_trees PID...: ends these processes and their descendants.
# Jobs get no process group of their own, so that Ctrl-Z and a scheduler's SIGKILL still reach them.
stop_trees() {
  local pid children
  for pid; do
    kill -STOP "$pid" 2>/dev/null || continue # so that it starts no child after they are listed
    mapfile -t children < <(pgrep -P "$pid")
    kill -TERM "$pid" 2>/dev/null || true
    kill -CONT "$pid" 2>/dev/null || true
    stop_trees "${children[@]}"
  done
}

stop_children() {
  local children
  mapfile -t children < <(jobs -pr)
  stop_trees "${children[@]}"
  wait
}

# on_signal FUNCTION: calls it on Ctrl-C, SIGTERM or SIGHUP, then dies of the signal, so that the caller stops too.
on_signal() {
  local signal
  for signal in INT TERM HUP; do
    # shellcheck disable=SC2064
    trap "trap '' INT TERM HUP; $1 || true; trap - $signal; kill -$signal $$" "$signal"
  done
}
