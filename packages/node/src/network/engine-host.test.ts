import { hostname } from "node:os";
import { expect, test } from "vitest";
import { obstacleOf } from "./engine-host.ts";

const LOCAL = {
  Name: hostname(),
  OperatingSystem: "Debian GNU/Linux 12 (bookworm)",
  DockerRootDir: "/var/lib/docker",
  DefaultRuntime: "runc",
  SecurityOptions: ["name=seccomp,profile=builtin"],
};

test.each([
  [{ OperatingSystem: "Docker Desktop" }, undefined, "Docker Desktop"],
  [{ SecurityOptions: ["name=seccomp,profile=builtin", "name=rootless"] }, undefined, "rootless"],
  [{ Name: `not-${hostname()}` }, undefined, "another machine"],
  [{ DefaultRuntime: "kata" }, undefined, "runtime kata"],
  [{}, "runsc", "runtime runsc"],
])("no rules are set on an engine with %j and the runtime %s", (info, runtime, why) => {
  expect(obstacleOf({ ...LOCAL, ...info }, runtime)).toContain(why);
});
