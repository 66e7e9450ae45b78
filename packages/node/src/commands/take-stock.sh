# Says what an earlier node left in this sandbox, with builtins alone:
#
#   command SESSION   for each command that still runs: the child of a "slotpool+" (see shell.sh)
#   terminal PID      for each pid among the arguments that still has its terminal
#   done
exec 2>/dev/null
terminals=" $* "
waiters=" "
processes=
for file in /proc/[0-9]*/stat; do
  # A process's name may hold anything, line breaks included.
  stat=
  while read -r line; do stat=$stat$line; done <"$file"
  pid=${stat%% *}
  set -- ${stat##*) }
  [ "${1:-Z}" != Z ] || continue
  processes="$processes $2:$4"
  case $stat in "$pid (slotpool+) "*) waiters="$waiters$pid "; esac
  case $terminals in *" $pid "*) [ "$5" = 0 ] || echo "terminal $pid"; esac
done
for process in $processes; do
  case $waiters in *" ${process%:*} "*) echo "command ${process#*:}"; esac
done
echo done
