# Kills every process in the sessions given as arguments, and says "dead" once they all are.
# It uses only builtins, so it forks nothing and needs nothing from the image.
exec 2>/dev/null
sessions=" $* "
for session; do kill -9 "-$session"; done
passes=0
while [ $((passes += 1)) -le 20000 ]; do
  alive=
  for file in /proc/[0-9]*/stat; do
    # A process's name may hold anything, line breaks included.
    stat=
    while read -r line; do stat=$stat$line; done <"$file"
    set -- ${stat##*) }
    case $sessions in *" ${4:-none} "*)
      kill -9 "${stat%% *}"
      [ "$1" = Z ] || alive=yes
    esac
  done
  if [ -z "$alive" ]; then echo dead; exit; fi
done
