# shellcheck shell=bash
# Children that end with the script, in order, however it ends.

# spawn COMMAND...: starts it in the background and sets SPAWNED to its id. It gets a process group
# of its own, so Ctrl-C reaches only the script, which then stops a client before its server.
spawn() {
  set -m
  "$@" </dev/null 8>&- &
  SPAWNED=$!
  stop_if_orphaned "$SPAWNED" </dev/null >/dev/null 2>&1 8>&- &
  local watcher=$!
  set +m
  disown "$watcher"
  on_exit stop_child "$SPAWNED" "$watcher"
}

# supervise COMMAND...: like running it in the foreground, but a signal to the script stops it too.
supervise() {
  local status=0
  spawn "$@"
  wait "$SPAWNED" || status=$?
  run_last_cleanup
  return "$status"
}

# Now rather than at exit, when the child's id could belong to another process.
run_last_cleanup() {
  local last=$((${#CLEANUPS[@]} - 1))
  eval "${CLEANUPS[last]}"
  unset "CLEANUPS[$last]"
}

has_exited() { ! kill -0 "$1" 2>/dev/null; }

stop_child() {
  local child=$1
  kill -TERM "$child" || true
  (
    # Another Ctrl-C goes on to the child, which then stops at once.
    trap 'kill -TERM "$child"' INT
    wait_until 90 has_exited "$child"
  ) || true
  kill -KILL -- "-$child" "-$2" || true
  wait "$child" || true
} 2>/dev/null

# SIGKILL gives the script no chance to clean up.
stop_if_orphaned() {
  until has_exited $$; do sleep 1; done
  kill -TERM "$1"
}
