# The default main process. It waits for a child that has stopped itself, which needs no program
# but the shell, and reaps every orphan meanwhile. Its name keeps it clear of `pkill sh`.
trap '' HUP INT QUIT TERM USR1 USR2
printf idle >/proc/self/comm
while :; do (read -r pid _ </proc/self/stat; kill -STOP "$pid"); done
