# shellcheck shell=bash
# Python tools, in virtual environments in the cache.

# need_venv REQUIREMENTS_FILE...: sets VENV to an environment that has those packages.
need_venv() {
  need_program python3 python3 python
  VENV=$CACHE/python/$({ python3 --version && cat "$@"; } | cksum | tr ' ' -)
  venv_is_ready || with_lock python make_venv "$@"
}

# Its python is a link, which dangles once the interpreter that made it is removed.
venv_is_ready() { [ -f "$VENV/installed" ] && [ -x "$VENV/bin/python" ]; }

make_venv() {
  venv_is_ready && return
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python
  say "Installing Python packages..."
  local file options=()
  for file in "$@"; do options+=(--requirement "$file"); done
  quietly python3 -m venv --clear "$VENV" || die "Cannot make a virtual environment in $VENV."
  quietly "$VENV/bin/python" -m pip install "${options[@]}" ||
    die "Cannot install the Python packages. Run: '$VENV/bin/python' -m pip install ${options[*]}"
  touch "$VENV/installed"
}
