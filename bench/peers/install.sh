# shellcheck shell=bash
# Provides the benchmark's peers, and names them to it in BENCH_* variables.

PEERS=$ROOT/bench/peers

# need_conda_package NAME SPEC: sets CONDA to a folder in the cache that holds it.
need_conda_package() {
  CONDA=$CACHE/bench/$1
  [ -f "$CONDA/installed" ] || with_lock bench-conda install_conda_package "$2"
}

install_conda_package() {
  [ ! -f "$CONDA/installed" ] || return 0
  local fix="Put it on PATH, such as with: conda install -c conda-forge '$1'"
  have micromamba || die "The benchmark needs $1, and micromamba is not there to get it. $fix"
  say "Installing $1..."
  rm -rf "$CONDA" # What an interrupted install left.
  quietly micromamba create -y -p "$CONDA" -c conda-forge "$1" || die "Cannot install $1. $fix"
  touch "$CONDA/installed"
}

# SETA and Harbor run `docker compose`, so Compose must be a plugin of the docker command.
need_compose() {
  BENCH_COMPOSE_VERSION=$(docker compose version --short 2>/dev/null) || plug_in_compose
  export BENCH_COMPOSE_VERSION
}

# In a configuration of our own, which leaves the user's alone.
plug_in_compose() {
  local program
  program=$(command -v docker-compose || true)
  # Debian 12 has the older Compose, in Python, which is no plugin.
  if [ -z "$program" ] || ! "$program" docker-cli-plugin-metadata >/dev/null 2>&1; then
    need_conda_package compose "docker-compose>=2"
    program=$CONDA/bin/docker-compose
  fi
  need_scratch
  export DOCKER_CONFIG=$SCRATCH/docker
  mkdir -p "$DOCKER_CONFIG/cli-plugins"
  ln -s "$program" "$DOCKER_CONFIG/cli-plugins/docker-compose"
  # conda-forge's build does not know its own version.
  local record=("${program%/bin/*}"/conda-meta/docker-compose-*.json)
  if [ -f "${record[0]}" ]; then
    BENCH_COMPOSE_VERSION=$(basename "${record[0]}" | cut -d - -f 3)
  else
    BENCH_COMPOSE_VERSION=$(docker compose version --short)
  fi
}

need_harbor() {
  local path=$PATH
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
    need_conda_package python "python=3.12"
    path=$CONDA/bin:$PATH
  fi
  PATH=$path need_venv "$PEERS/harbor-requirements.txt"
  export BENCH_HARBOR_VENV=$VENV
}

# With no server in the image, SWE-ReX would install one from PyPI at every start.
need_swerex() {
  need_venv "$PEERS/swerex-requirements.txt"
  export BENCH_SWEREX_VENV=$VENV
  BENCH_SWEREX_IMAGE=slotpool-bench-swerex:$(cksum <"$PEERS/swerex-requirements.txt" | tr ' ' -)
  export BENCH_SWEREX_IMAGE
  has_image "$BENCH_SWEREX_IMAGE" || with_lock bench-image build_swerex_image
}

# The packages are fetched outside the build, which on a private engine has no route out.
build_swerex_image() {
  say "Building $BENCH_SWEREX_IMAGE (once)..."
  need_scratch
  local context=$SCRATCH/swerex python
  python=$(docker run --rm --network none "$BASE_IMAGE" python3 --version)
  quietly "$VENV/bin/python" -m pip install --target "$context/packages" --no-compile \
    --python-version "${python#Python }" --only-binary :all: \
    --requirement "$PEERS/swerex-requirements.txt" || die "Cannot fetch SWE-ReX for the image."
  printf '%s\n' '#!/bin/sh' 'PYTHONPATH=/opt/swerex exec python3 /opt/swerex/bin/swerex-remote "$@"' \
    >"$context/swerex-remote"
  chmod +x "$context/swerex-remote"
  printf '%s\n' "FROM $BASE_IMAGE" "COPY packages /opt/swerex" "COPY swerex-remote /usr/local/bin/" \
    "RUN python3 -m compileall -q /opt/swerex && swerex-remote --version" >"$context/Dockerfile"
  quietly docker build --force-rm --tag "$BENCH_SWEREX_IMAGE" "$context" ||
    die "Cannot build $BENCH_SWEREX_IMAGE."
}
