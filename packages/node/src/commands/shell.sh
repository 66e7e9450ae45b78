# Turns a shell that reads its input from the node into one that runs commands. relay.sh gave it
# 3 and 4, the pipes to stdout and stderr, and 7, stdout itself. For each command, the node defines
# _sp_launch and calls _sp_run with a mark that the command cannot guess. It then hears:
#
#   on stdout   MARK start PID, the output, MARK exit CODE, MARK idle
#   on stderr   the output, MARK exit CODE
#
# "idle" comes only if the command left no process behind. One that it left may hold the pipes, and
# would print into the next command's output, so this shell then exits.

# By this name a restarted node finds the commands that still run; see take-stock.sh.
printf slotpool+ >/proc/self/comm

# Whatever outlives a command is a new child of pid 1, or descends from one. Some kernels do not
# list children, and then every process counts.
_sp_list_orphans() {
  if [ -r /proc/1/task/1/children ]; then
    read -r _sp_orphans </proc/1/task/1/children
  else
    set -- /proc/[0-9]*
    _sp_orphans=$*
  fi
}

_sp_left_nothing() {
  _sp_list_orphans
  for _sp_orphan in $_sp_orphans; do
    case $_sp_known in *" $_sp_orphan "*) ;; *) return 1 ;; esac
  done
}

_sp_run() {
  _sp_find setsid
  _sp_setsid=$_sp_found
  _sp_list_orphans
  _sp_known=" $_sp_orphans "
  # In the foreground, since a command started with & would ignore SIGINT for good.
  (
    cd -P /proc/self
    printf '%s start %s\n' "$1" "${PWD##*/}" >&7
    # Opened anew where the kernel can, so that O_NONBLOCK does not pass to the next command.
    command exec >/proc/self/fd/3 2>/proc/self/fd/4 || exec >&3 2>&4
    exec 3>&- 4>&- 7>&- </dev/null
    _sp_launch
  )
  _sp_code=$?
  printf '%s exit %s\n' "$1" "$_sp_code" >&4
  # With no setsid, whatever the command left running shares this shell's session, and would be
  # killed along with a later command.
  if [ -n "$_sp_setsid" ] && _sp_left_nothing; then
    # In one write, since each wakes four processes on its way to the node.
    printf '%s exit %s\n%s idle\n' "$1" "$_sp_code" "$1" >&3
  else
    printf '%s exit %s\n' "$1" "$_sp_code" >&3
    exit
  fi
}
