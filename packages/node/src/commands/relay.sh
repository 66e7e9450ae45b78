# Puts a shell of its own, which reads shell.sh next, behind a pipe for each of its outputs. They
# are relayed until they close, so a background process that outlives that shell can go on printing.

# The name keeps these processes clear of `pkill sh`.
printf slotpool 2>/dev/null >/proc/self/comm
exec 7>&1 8>&2 2>/dev/null

# Outlives `pkill cat`. With no cat it copies whole lines, and loses NUL bytes.
_sp_relay() {
  while _sp_find cat; do
    "$_sp_found" && return
    [ $? -gt 128 ] || break
  done
  while IFS= read -r _sp_line; do printf '%s\n' "$_sp_line"; done
}

_sp_serve() {
  { exec /bin/sh 4>&1 >/dev/null 8>&- | _sp_relay >&8; } 3>&1 | _sp_relay
  exit
}
