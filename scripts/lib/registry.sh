# shellcheck shell=bash
# The image registry that the tests run. They put it beside engines of their own, which takes root
# on Linux.

need_registry() {
  is_linux_root || return 0
  need_program docker-registry docker-registry docker-distribution
}
