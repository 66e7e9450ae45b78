# shellcheck shell=bash
# Finds the Docker engine, or runs a private one for as long as some script uses it.

# One private engine to a cache. Its sockets are under /run, as their paths must fit in 108 bytes.
ENGINE_NAME=slotpool$(printf %s "$CACHE" | cksum | cut -d ' ' -f 1)
ENGINE_RUN=/run/$ENGINE_NAME
ENGINE_HOST=unix://$ENGINE_RUN/docker.sock
ENGINE_NETNS=/run/netns/$ENGINE_NAME

engine_answers() { docker version >/dev/null 2>&1; }

# Prints the setting by which the user chose an engine, if there is one.
engine_setting() {
  if [ -n "${DOCKER_HOST:-}" ]; then
    echo "DOCKER_HOST=$DOCKER_HOST"
    return
  fi
  local context=${DOCKER_CONTEXT:-} config=${DOCKER_CONFIG:-$HOME/.docker}/config.json
  if [ -z "$context" ] && [ -f "$config" ]; then
    context=$(sed -n 's/.*"currentContext" *: *"\([^"]*\)".*/\1/p' "$config")
  fi
  [ "${context:-default}" = default ] || echo "the Docker context \"$context\""
}

need_docker_client() {
  have docker && return
  [ "$(uname -s)" != Darwin ] || die "Docker is missing. Run: brew install --cask docker-desktop"
  install_package docker.io moby-engine
  # Debian 13 packages the client apart from the engine.
  need_program docker docker-cli
}

# Leaves the environment pointing at an engine that answers.
need_engine() {
  need_docker_client
  if [ "${DOCKER_HOST:-}" != "$ENGINE_HOST" ]; then
    engine_answers && return
    local setting reason
    setting=$(engine_setting)
    reason=$(docker version 2>&1 >/dev/null | tail -n 1 || true)
    [ -z "$setting" ] ||
      die "No engine answers at $setting. Start it, or choose another. Docker says: $reason"
    is_linux_root || die "No Docker engine answers. Run: $(engine_fix "$reason")"
  fi
  join_private_engine
}

engine_fix() {
  if [ "$(uname -s)" = Darwin ]; then
    echo "open -a Docker"
  elif [[ $1 == *"permission denied"* ]]; then
    echo "sudo usermod -aG docker $(id -un) && newgrp docker"
  elif PATH=$PATH:/usr/sbin have dockerd; then
    echo "sudo systemctl start docker"
  else
    echo "sudo apt-get update && sudo apt-get install docker.io"
  fi
}

# For a command that may need no engine: starts none, but uses one left by `scripts/engine start`.
prefer_kept_engine() {
  if [ -e "$ENGINE_RUN/keep" ] && [ -z "$(engine_setting)" ]; then
    export DOCKER_HOST=$ENGINE_HOST
  fi
}

# Each script that uses the engine holds a shared lock on descriptor 8. The one that finds no other
# holder as it leaves stops the engine, even one that a killed script started.
join_private_engine() {
  PATH=$PATH:/usr/sbin:/sbin
  need_program dockerd docker.io moby-engine
  need_program ip iproute2 iproute
  need_program iptables iptables
  export DOCKER_HOST=$ENGINE_HOST
  unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
  mkdir -p "$CACHE/engine"
  exec 8>"$CACHE/engine/users"
  on_exit leave_private_engine
  flock --shared --wait 300 8 || die "The private engine is still stopping. Try again."
  with_lock engine start_private_engine
}

leave_private_engine() {
  flock --unlock 8
  with_lock engine stop_unused_engine
}

stop_unused_engine() {
  [ ! -e "$ENGINE_RUN/keep" ] || return 0
  # Released at once: a script that joins now waits for the engine lock, then starts it anew.
  if flock --nonblock "$CACHE/engine/users" true; then stop_private_engine; fi
}

# owned_pid PID_FILE: prints the id, unless that process is gone or a reboot gave its id to another.
owned_pid() {
  local pid
  pid=$(cat "$1" 2>/dev/null) && grep -qaF "$ENGINE_RUN/" "/proc/$pid/cmdline" 2>/dev/null &&
    echo "$pid"
}

dockerd_is_gone() { ! owned_pid "$ENGINE_RUN/launched" >/dev/null; }

engine_has_settled() { engine_answers || { [ -s "$ENGINE_RUN/launched" ] && dockerd_is_gone; }; }

start_private_engine() {
  if dockerd_is_gone; then
    say "No Docker engine is running: starting a private one, with its data in $CACHE/engine."
    launch_dockerd
  fi
  wait_until 120 engine_has_settled || true
  engine_answers && return
  tail -n 10 "$CACHE/engine/log" >&2
  die "The private engine did not start. Its log is $CACHE/engine/log."
}

launch_dockerd() {
  # What a crash or a reboot left. The rest of exec/ lets dockerd find and end its old containers.
  local containerd_pid=$ENGINE_RUN/exec/containerd/containerd.pid
  owned_pid "$containerd_pid" >/dev/null || rm -f "$containerd_pid"
  rm -f "$ENGINE_RUN"/{pid,launched,keep}
  mkdir -p "$ENGINE_RUN"
  echo '{}' >"$ENGINE_RUN/daemon.json"

  # In a network namespace of its own, the engine leaves the machine's firewall alone.
  ip netns delete "$ENGINE_NAME" 2>/dev/null || true
  ip netns add "$ENGINE_NAME" ||
    die "Cannot make a network namespace for a private engine. Set DOCKER_HOST to a running one."
  ip -n "$ENGINE_NAME" link set lo up

  # `ip netns exec` would also remount /sys, hiding the cgroups. The ".slice" suits both of Docker's
  # cgroup drivers. We note the id ourselves, as dockerd may fail before it writes its own file.
  # shellcheck disable=SC2016 # The inner shell expands these.
  setsid --fork sh -c 'echo $$ >"$0" && exec "$@"' "$ENGINE_RUN/launched" \
    nsenter --net="$ENGINE_NETNS" dockerd --host "$ENGINE_HOST" \
    --config-file "$ENGINE_RUN/daemon.json" --pidfile "$ENGINE_RUN/pid" \
    --data-root "$CACHE/engine/data" --exec-root "$ENGINE_RUN/exec" \
    --cgroup-parent "$ENGINE_NAME.slice" --containerd-namespace "$ENGINE_NAME" \
    </dev/null >"$CACHE/engine/log" 2>&1 7>&- 8>&-
}

stop_private_engine() {
  local pid
  if pid=$(owned_pid "$ENGINE_RUN/launched"); then
    say "Stopping the private Docker engine."
    kill -TERM "$pid"
    wait_until 60 dockerd_is_gone || kill -KILL "$pid"
  fi
  ip netns delete "$ENGINE_NAME" 2>/dev/null || true
  rm -f "$ENGINE_RUN"/{keep,docker.sock}
  # dockerd removes its own file as it exits. After a crash, the next start still needs exec/.
  [ ! -e "$ENGINE_RUN/pid" ] || return 0
  umount "$ENGINE_RUN/exec/netns/default" 2>/dev/null || true
  rm -rf --one-file-system "$ENGINE_RUN"
  # dockerd mounts its data folder onto itself, and after a crash no longer knows that it did.
  umount "$CACHE/engine/data" 2>/dev/null || true
}
