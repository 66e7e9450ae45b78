# shellcheck shell=bash
# The workspace's packages and its build, each redone only when its inputs change.

need_node() {
  have node || die "Node 20 or newer is missing. Install it, such as with: nvm install 22"
  local version
  version=$(node --version)
  version=${version#v}
  [ "${version%%.*}" -ge 20 ] ||
    die "Node $version is older than 20. Install a newer one, such as with: nvm install 22"
}

packages_fingerprint() {
  cat "$ROOT"/pnpm-{lock,workspace}.yaml "$ROOT"/{.,apps/*,packages/*}/package.json | cksum
}

packages_are_current() {
  [ "$(cat "$ROOT/node_modules/.installed" 2>/dev/null)" = "$(packages_fingerprint)" ]
}

need_packages() {
  need_node
  packages_are_current || with_lock packages install_packages
}

install_packages() {
  packages_are_current && return
  say "Installing packages..."
  cd "$ROOT" || return
  # CI=true, because pnpm would otherwise ask before it replaces another tool's node_modules.
  CI=true quietly pinned_pnpm install --frozen-lockfile --ignore-scripts --prod=false ||
    die "Cannot install the packages. Run: npx $(pnpm_spec) install --frozen-lockfile"
  packages_fingerprint >node_modules/.installed
}

pnpm_spec() { node -p 'require("./package.json").packageManager'; }

# Node 25 has no corepack, and older copies of it reject the registry's current signing keys.
pinned_pnpm() {
  export COREPACK_ENABLE_DOWNLOAD_PROMPT=0
  if corepack pnpm --version >/dev/null 2>&1; then
    corepack pnpm "$@"
  else
    npx --yes "$(pnpm_spec)" "$@"
  fi
}

build_is_current() {
  [ -f "$ROOT/dist/cli.js" ] || return 1
  # A folder's time changes when a file in it is removed or renamed.
  [ -z "$(find "$ROOT"/{apps,packages}/*/src "$ROOT"/scripts/*.mjs "$ROOT"/{configs,package.json} \
    -newer "$ROOT/dist/cli.js" 2>/dev/null)" ]
}

need_build() {
  need_packages
  build_is_current || quietly node "$ROOT/scripts/build.mjs" || die "The build failed."
}
