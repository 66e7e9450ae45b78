// The workspace's import rules. Tests may import anything, so no rule starts from one.
const { builtinModules } = require("node:module");

const TEST = "(^test/|\\.test\\.ts$)";
const WORKSPACE = "^(apps|packages)/";
const PURE_BUILTINS = ["buffer", "crypto", "events", "path", "stream", "url", "util"];
const impureBuiltins = builtinModules.filter((name) => !PURE_BUILTINS.includes(name.split("/")[0]));

const rule = (name, comment, from, to) => ({
  name,
  comment,
  severity: "error",
  from: { path: from.path ?? WORKSPACE, pathNot: [TEST, ...(from.except ?? [])] },
  to,
});

module.exports = {
  forbidden: [
    rule(
      "packages-never-import-apps",
      "Move what both need into a package.",
      { path: "^packages/" },
      { path: "^apps/" },
    ),
    rule(
      "only-the-cli-imports-apps",
      "Daemons talk over HTTP. Move what both need into a package.",
      { path: "^apps/([^/]+)/", except: ["^apps/cli/"] },
      { path: "^apps/", pathNot: "^apps/$1/" },
    ),
    rule(
      "protocol-does-no-io",
      "Schemas and interfaces need none of Node's files, sockets or processes.",
      { path: "^packages/protocol/" },
      { dependencyTypes: ["core"], path: `^(node:)?(${impureBuiltins.join("|")})$` },
    ),
    rule(
      "protocol-imports-only-zod",
      "Everything imports protocol, so it stays free of other code.",
      { path: "^packages/protocol/" },
      { dependencyTypesNot: ["core"], pathNot: ["^packages/protocol/", "node_modules/zod/"] },
    ),
    rule(
      "rollout-and-tasks-see-only-protocol",
      "They run unchanged on a local engine and on a pool.",
      { path: "^packages/(rollout|tasks)/" },
      { path: WORKSPACE, pathNot: "^packages/(protocol|$1)/" },
    ),
    rule(
      "dockerode-only-in-node",
      "Everything else reaches Docker through the Pool and Sandbox interfaces.",
      { except: ["^packages/node/"] },
      { path: "node_modules/(@types/)?(dockerode|docker-modem)/" },
    ),
    rule(
      "other-packages-by-their-index",
      "Export it from the package's index.ts, and import @slotpool/NAME.",
      { path: "^((?:apps|packages)/[^/]+)/" },
      { path: WORKSPACE, pathNot: ["^$1/", "^[^/]+/[^/]+/src/index\\.ts$"] },
    ),
    rule("no-cycles", "Move what both modules need into a third.", {}, { circular: true }),
    rule("no-tests-in-source", "Tests are not shipped.", {}, { path: TEST }),
    rule(
      "only-runtime-dependencies",
      "An installed slotpool has only the root package.json's `dependencies`.",
      { except: ["^apps/console/"] },
      {
        path: "node_modules/",
        pathNot: Object.keys(require("./package.json").dependencies).map(
          (name) => `node_modules/${name}/`,
        ),
      },
    ),
    rule("no-unresolvable", "The import names nothing.", {}, { couldNotResolve: true }),
  ],
  options: {
    doNotFollow: { path: ["node_modules", TEST] },
    // Imports of types count too.
    tsPreCompilationDeps: true,
    enhancedResolveOptions: {
      exportsFields: ["exports"],
      conditionNames: ["import", "require", "node", "default"],
    },
  },
};
