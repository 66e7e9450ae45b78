# shellcheck shell=bash
# Programs that come from the system's package manager.

# need_program PROGRAM APT_PACKAGE [OTHER_PACKAGE]: installs it, or prints the command that would.
# The last name is for Homebrew and dnf, where it differs.
need_program() {
  have "$1" && return
  install_package "$2" "${3:-$2}"
  hash -r
  have "$1" || die "$1 is not on PATH, although the package $2 is installed."
}

install_package() {
  if have apt-get; then
    is_linux_root || die "$1 is missing. Run: sudo apt-get update && sudo apt-get install $1"
    say "Installing $1..."
    with_lock apt apt_install "$1"
  elif have brew; then
    say "Installing $2..."
    quietly brew install "$2" || die "Cannot install $2. Run: brew install $2"
  elif have dnf; then
    die "$2 is missing. Run: sudo dnf install $2"
  else
    die "$2 is missing. Install it with your package manager, such as: brew install $2"
  fi
}

# One source that does not answer fails the update, yet the others may have what we need.
apt_update() {
  [ -z "$(find "$CACHE/apt-updated" -mmin -10 2>/dev/null)" ] || return 0
  if apt-get update >/dev/null 2>&1 </dev/null; then touch "$CACHE/apt-updated"; fi
}

apt_install() {
  local policy=/usr/sbin/policy-rc.d
  if [ ! -e "$policy" ]; then
    # Debian starts a service as it is installed, unless this file forbids it. Ours forbids it for
    # our own installs only, so it does no harm if a killed script leaves it.
    # shellcheck disable=SC2016 # The variable is for the policy to expand.
    printf '%s\n' '#!/bin/sh' '[ -z "$SLOTPOOL_INSTALLING" ] || exit 101' >"$policy"
    chmod +x "$policy"
    on_exit rm -f "$policy"
  fi
  apt_update
  quietly env SLOTPOOL_INSTALLING=1 DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 "$1" ||
    die "Cannot install $1. Run: apt-get update && apt-get install $1"
}

need_redis() { need_program redis-server redis-server redis; }

# The fault suite builds its hosts with these, which takes root on Linux.
need_fault_tools() {
  is_linux_root || return 0
  export PATH=$PATH:/usr/sbin:/sbin
  need_program dockerd docker.io moby-engine
  need_program ip iproute2 iproute
  need_program iptables iptables
  need_program nft nftables
}
