# shellcheck shell=bash
# A whole pool on free ports, which lasts as long as the script.

pool_has_settled() { grep -q '"url"' "$SCRATCH/pool.json" || has_exited "$SPAWNED"; }

# start_pool [OPTIONS FOR slotpool up]: sets POOL_URL.
# shellcheck disable=SC2120 # The options are optional.
start_pool() {
  need_scratch
  spawn node "$ROOT/dist/cli.js" up --port 0 --json --data-dir "$SCRATCH/pool" "$@" \
    >"$SCRATCH/pool.json" 2>"$SCRATCH/pool.log"
  wait_until 120 pool_has_settled || true
  POOL_URL=$(sed -n 's/.*"url": *"\([^"]*\)".*/\1/p' "$SCRATCH/pool.json")
  [ -z "$POOL_URL" ] || return 0
  tail -n 20 "$SCRATCH/pool.log" >&2
  die "The pool did not start."
}
