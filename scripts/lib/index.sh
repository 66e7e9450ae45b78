# shellcheck shell=bash
# The one file that a script sources.
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
. "$LIB/processes.sh"
. "$LIB/system-packages.sh"
. "$LIB/workspace.sh"
. "$LIB/python.sh"
. "$LIB/seaweedfs.sh"
. "$LIB/registry.sh"
. "$LIB/conda.sh"
. "$LIB/engine.sh"
. "$LIB/base-image.sh"
. "$LIB/pool.sh"

# Everything that running a rollout takes, but for the build.
need_services() {
  need_redis
  need_engine
  need_base_image
}

# handle_help "$@": prints the comment at the top of the script, if that is what was asked for.
handle_help() {
  case ${1:-} in -h | --help)
    usage
    exit
    ;;
  esac
}

usage() { sed -n '2,/^$/s/^# \{0,1\}//p' "$0"; }
