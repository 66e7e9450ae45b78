# shellcheck shell=bash
# The S3 server that the tests run. Debian has none, so it comes from conda-forge.

SEAWEEDFS=$CACHE/seaweedfs

# Leaves `weed` on PATH.
need_seaweedfs() {
  have weed && return
  [ -f "$SEAWEEDFS/installed" ] || with_lock seaweedfs install_seaweedfs
  export PATH=$PATH:$SEAWEEDFS/bin
}

install_seaweedfs() {
  [ ! -f "$SEAWEEDFS/installed" ] || return 0
  local fix="conda install -c conda-forge seaweedfs"
  if have brew; then fix="brew install seaweedfs"; fi
  have micromamba || die "SeaweedFS's weed is not on PATH, nor is micromamba. Run: $fix"
  conda_create "$SEAWEEDFS" SeaweedFS "Run: $fix" "seaweedfs>=4.18"
}
