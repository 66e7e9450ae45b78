// The bare Engine API, with the fewest calls that do the work.
import { Agent } from "node:http";
import { finished } from "node:stream/promises";
import Docker from "dockerode";
import type { Context } from "../lib/row.ts";
import { type Box, LIMITS, type StartBox, tidied } from "./contender.ts";

/** Reads DOCKER_HOST. Connections stay open, as slotpool's do. */
const options = { agent: new Agent({ keepAlive: true }) };
export const docker = new Docker(options as Docker.DockerOptions);

export function engineBoxes(context: Context, image: string): StartBox<Box & { id: string }> {
  return tidied(context, async () => {
    const container = await docker.createContainer({
      Image: image,
      Cmd: ["sleep", "infinity"],
      HostConfig: { NanoCpus: LIMITS.cpus * 1e9, Memory: LIMITS.memoryMiB * 2 ** 20 },
    });
    const remove = (): Promise<void> => container.remove({ force: true });
    await container.start().catch(async (error: unknown) => {
      await remove();
      throw error;
    });
    return { id: container.id, run: (command) => run(container, command), remove };
  });
}

async function run(container: Docker.Container, command: string): Promise<void> {
  const streams = { AttachStdout: true, AttachStderr: true };
  const exec = await container.exec({ Cmd: ["bash", "-c", command], ...streams });
  await finished((await exec.start({})).resume());
  const { ExitCode } = await exec.inspect();
  if (ExitCode !== 0) throw new Error(`"${command}" exited with ${ExitCode} in a Docker exec.`);
}
