const INHERITED = /^(PATH|HOME|TMPDIR|LANG|DOCKER_\w+|XDG_RUNTIME_DIR|SSH_AUTH_SOCK)$/;

/** All that a test's child gets of ours, so that no key or endpoint in the environment reaches it. */
export function inheritedVariables() {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => INHERITED.test(name)));
}
