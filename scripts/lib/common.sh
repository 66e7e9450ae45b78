# shellcheck shell=bash
# What every script starts with: paths, messages, clean-up and locks. Keep scripts/ within bash 3.2
# and the BSD tools, which macOS ships.
set -euo pipefail
unset CDPATH

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
LIB=$ROOT/scripts/lib
CACHE=${SLOTPOOL_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/slotpool}
case $CACHE in /*) ;; *) CACHE=$PWD/$CACHE ;; esac
export ROOT LIB CACHE

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 2
}

have() { command -v "$1" >/dev/null 2>&1; }

is_linux_root() { [ "$(uname -s)" = Linux ] && [ "$(id -u)" = 0 ]; }

# quietly COMMAND...: shows the end of the command's output, and only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) && return 0
  printf '%s\n' "$output" | tail -n 40 >&2
  return 1
}

# wait_until SECONDS COMMAND...: fails if the command has not succeeded by then.
wait_until() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    [ "$SECONDS" -lt "$deadline" ] || return 1
    sleep 0.2
  done
}

CLEANUPS=()

# on_exit COMMAND...: runs it however the script ends. The last one added runs first.
on_exit() {
  CLEANUPS[${#CLEANUPS[@]}]=$(printf '%q ' "$@")
  trap run_cleanups EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 141' PIPE
  trap 'exit 143' TERM
}

run_cleanups() {
  # Each step is bounded, and a second Ctrl-C must not skip the ones that remain.
  trap '' HUP INT PIPE TERM
  local index=${#CLEANUPS[@]}
  while [ "$index" -gt 0 ]; do
    index=$((index - 1))
    eval "${CLEANUPS[index]}" || true
  done
  forget_cleanups
}

forget_cleanups() {
  CLEANUPS=()
  trap - EXIT HUP INT PIPE TERM
}

# Sets SCRATCH to a folder that lasts as long as the script.
need_scratch() {
  [ -z "${SCRATCH:-}" ] || return 0
  SCRATCH=$(mktemp -d "${TMPDIR:-/tmp}/slotpool.XXXXXX")
  on_exit rm -rf "$SCRATCH"
}
# Never one from the caller's environment, which is not ours to write in.
SCRATCH=

# with_lock NAME COMMAND...: runs it in a subshell, one script at a time. The kernel holds the lock,
# on descriptor 7, so a killed script leaves none behind.
with_lock() {
  local file=$CACHE/locks/$1
  shift
  mkdir -p "$CACHE/locks"
  (
    forget_cleanups # They are the script's, not this subshell's.
    take_lock || die "Another script has held $file for 20 minutes. End it and try again."
    "$@"
  ) 7>"$file"
}

take_lock() {
  if have flock; then
    flock -w 1200 7
  else
    perl -e 'alarm 1200; flock(STDIN, 2) or exit 1' <&7
  fi
}
