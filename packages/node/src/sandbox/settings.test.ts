import { describe, expect, test } from "vitest";
import { assertRuntime, featuresOf, missingLimits } from "../engine/features.ts";
import { Cores } from "./cores.ts";
import { canChangeNetwork, PrivilegePolicy } from "./privileges.ts";

describe("privileges", () => {
  const mount = (source: string, readOnly = false) => ({
    mounts: [{ source, target: "/m", readOnly }],
  });

  test.each([
    [{ privileged: true }, "privileged"],
    [mount("/data/"), "mount:/data"],
    [mount("/data", true), "mount-ro:/data"],
    [{ namespaces: ["ipc"] }, "namespace:ipc"],
    [{ devices: ["/dev/fuse"] }, "device:/dev/fuse"],
    [{ capabilities: ["cap_sys_ptrace"] }, "capability:SYS_PTRACE"],
  ])("%j needs %s", (asked, grant) => {
    expect(() => new PrivilegePolicy().check(asked)).toThrow(grant);
    expect(() => new PrivilegePolicy([grant]).check(asked)).not.toThrow();
  });

  test.each([
    [mount("/data/below"), "mount:/data"],
    [mount("/data/../etc"), "mount:/data"],
    [mount("/data"), "mount-ro:/data"],
    [{ capabilities: ["ALL"] }, "capability:SYS_PTRACE"],
    [{ namespaces: ["pid"] }, "privileged"],
  ])("%j is not given by %s", (asked, grant) => {
    expect(() => new PrivilegePolicy([grant]).check(asked)).toThrow(/does not give|no node gives/);
  });

  test.each(["all", "mount:data", "namespace:pid"])("%s is no grant", (grant) => {
    expect(() => new PrivilegePolicy([grant])).toThrow("is no privilege");
  });

  test("that reach the firewall are known by any spelling", () => {
    const policy = new PrivilegePolicy(["capability:net_admin", "capability:SYS_PTRACE"]);
    const reaches = (name: string) => canChangeNetwork(policy.check({ capabilities: [name] }));
    expect(["cap_net_admin", "SYS_PTRACE"].map(reaches)).toEqual([true, false]);
  });
});

describe("cores", () => {
  test("are the least loaded, and may be shared", () => {
    const cores = new Cores(4);
    const first = cores.take(2);
    expect([first.ids, ...[0.5, 1, 1, 4].map((cpus) => cores.take(cpus).ids)]).toEqual([
      [0, 1],
      [2],
      [3],
      [2],
      [],
    ]);
    first[Symbol.dispose]();
    expect(cores.take(1.5).ids).toEqual([0, 1]);
  });

  test("take turns while their loads are equal, unless one is preferred", () => {
    const cores = new Cores(3);
    const briefly = (preferred?: number[]) => {
      using set = cores.take(1, preferred);
      return set.ids;
    };
    expect([briefly(), briefly(), briefly([0]), briefly()]).toEqual([[0], [1], [0], [2]]);
  });

  test("are those that the engine says that it has", () => {
    const cores = new Cores(3);
    expect(cores.learnFrom("no such image")).toBe(false);
    expect(
      cores.learnFrom("Requested CPUs are not available - requested 0, available: 4-5,9"),
    ).toBe(true);
    expect([1, 1, 1].flatMap((cpus) => cores.take(cpus).ids)).toEqual([4, 5, 9]);
  });
});

test("an engine's missing limits and runtimes are named", () => {
  const features = featuresOf({
    Runtimes: { runc: {} },
    MemoryLimit: true,
    CpuCfsQuota: true,
    CPUSet: true,
  });
  expect(missingLimits(features)).toEqual([expect.stringContaining("fork bomb")]);
  expect(() => assertRuntime(features, "runsc")).toThrow(/no runtime "runsc".*runc/);
});
