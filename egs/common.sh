# shellcheck shell=bash disable=SC2034,SC2154 # an example sets `dir`, and uses what this file sets
# How the examples start: with THCONV and its `python` at hand, and with messages going to $dir/log.

if [[ -z ${THCONV:-} ]]; then
  checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
  "$checkout/bin/setup"
  THCONV=$checkout/.venv/bin/thconv
fi
THCONV=$(command -v "$THCONV") || { echo "THCONV names no program" >&2 && exit 1; }
THCONV=$(realpath "$THCONV")
export THCONV
python=$(dirname "$THCONV")/python

mkdir -p "$dir"
dir=$(cd "$dir" && pwd)
: >"$dir/log"
trap '[[ $? -eq 0 ]] || { tail -n 3 "$dir/log"; echo "The example failed: see $dir/log"; } >&2' EXIT

thconv() { "$THCONV" "$@" 2>>"$dir/log"; }
