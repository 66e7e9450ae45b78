# The default main process. It waits for a child that has stopped itself, which needs no program
# but the shell, and reaps every orphan meanwhile. Its name keeps it clear of `pkill sh`.
trap '' HUP INT QUIT TERM USR1 USR2
printf idle >/proc/self/comm
# With an argument it first runs a shell for the node, as a Docker exec would: in a session of its
# own, and in `/`. Our streams stay open when that exits, so we say so, with the mark that we read.
if [ $# -gt 0 ] && read -r mark; then
  exec 3>&2 2>/dev/null
  (
    trap - HUP INT QUIT TERM USR1 USR2
    for setsid in /bin/setsid /usr/bin/setsid; do
      [ -x $setsid ] && cd / && exec $setsid /bin/sh 2>&3 3>&-
    done
  )
  # That shell died of signal 64, with which the node ends a sandbox; see shell.ts.
  [ $? -ne 192 ] || exit 0
  printf '%s gone\n' "$mark"
  printf '%s gone\n' "$mark" >&3
  exec </dev/null >/dev/null 3>&-
fi
while :; do (read -r pid _ </proc/self/stat; kill -STOP "$pid"); done
