import { availableParallelism, cpus, release, totalmem } from "node:os";
import { output, provided } from "./processes.ts";
import type { Need } from "./row.ts";

function pythonPackageVersion(venv: string, name: string): Promise<string> {
  const script = `import importlib.metadata as m; print(m.version("${name}"))`;
  return output([`${venv}/bin/python`, "-c", script]);
}

const DOCKER_FORMAT = "{{.ServerVersion}}, {{.Driver}}, cgroup v{{.CgroupVersion}}";

const VERSIONS: Record<Need, [name: string, find: () => Promise<string>]> = {
  docker: ["Docker", () => output(["docker", "info", "--format", DOCKER_FORMAT])],
  compose: ["Compose", async () => provided("COMPOSE_VERSION")],
  harbor: ["Harbor", () => pythonPackageVersion(provided("BENCH_HARBOR_VENV"), "harbor")],
  swerex: ["SWE-ReX", () => pythonPackageVersion(provided("BENCH_SWEREX_VENV"), "swe-rex")],
};

/** The hardware, and the version of each program that takes part. */
export async function describeSetting(needs: readonly Need[]): Promise<Record<string, string>> {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  const redis = await output(["redis-server", "--version"]);
  const versions = needs.map(async (need) => [VERSIONS[need][0], await VERSIONS[need][1]()]);
  return {
    Hardware: `${availableParallelism()} cores of ${cpus()[0]?.model ?? "unknown make"}, ${memory}`,
    Linux: release(),
    Node: process.versions.node,
    Redis: /v=(\S+)/.exec(redis)?.[1] ?? redis,
    ...Object.fromEntries(await Promise.all(versions)),
  };
}
