# Turns a shell that reads its input from the node into one that runs commands. For each, the node
# defines _sp_launch and calls _sp_run with a mark that the command cannot guess. It then hears:
#
#   on stdout   MARK start PID, the output, MARK exit CODE, MARK idle
#   on stderr   the output, MARK exit CODE
#
# Each command writes to pipes of its own, and "idle" comes once they have closed. Until then a
# background process holds them, so this shell goes on relaying for it and gets no other command.

# The name keeps this shell clear of `pkill sh`.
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

# In the foreground, since a command started with & would ignore SIGINT for good.
_sp_run() {
  _sp_find setsid
  _sp_setsid=$_sp_found
  {
    {
      # By this name a restarted node finds the commands that still run; see take-stock.sh.
      printf slotpool+ >/proc/self/comm
      (
        read -r _sp_pid _sp_rest </proc/self/stat
        printf '%s start %s\n' "$1" "$_sp_pid" >&7
        exec 2>&1 >&3 3>&- 7>&- 8>&-
        _sp_launch
      )
      _sp_code=$?
      printf '%s exit %s\n' "$1" "$_sp_code"
      printf '%s exit %s\n' "$1" "$_sp_code" >&3
    } | _sp_relay >&8
  } 3>&1 </dev/null | _sp_relay
  # With no setsid, whatever the command left running shares this shell's session, and would be
  # killed along with a later command.
  if [ -n "$_sp_setsid" ]; then printf '%s idle\n' "$1"; else exit; fi
}
