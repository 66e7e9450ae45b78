import { posix } from "node:path";
import { hasCause, messageOf, type SandboxSpec, SlotpoolError } from "@slotpool/protocol";
import type { CommandContext } from "../commands/command.ts";
import { withoutComments } from "../commands/scripts.ts";
import { ShellPool } from "../commands/shell-pool.ts";
import { makeFolders } from "../engine/archives.ts";
import { createContainer, type Placement, startContainer } from "../engine/containers.ts";
import { EngineError } from "../engine/engine.ts";
import { inspectImage } from "../engine/images.ts";
import type { Container } from "./container.ts";
import idle from "./idle.sh?raw";

const IDLE_COMMAND = ["/bin/sh", "-c", withoutComments(idle)];
const LOG_FOLDERS = ["/logs/verifier", "/logs/agent", "/logs/artifacts"];

/** Creates and starts a container, and returns once a shell in it has answered. */
export async function launch(
  container: Container,
  spec: SandboxSpec,
  placement: Placement,
): Promise<CommandContext> {
  const { engine, name, signal } = container;
  if (typeof spec.network === "object" || spec.privileges) {
    throw new SlotpoolError("unsupported_task", "This node gives no allowlists or privileges.");
  }
  const image = await inspectImage(engine, spec.image, signal);
  if (!image) {
    throw new SlotpoolError(
      "sandbox_start_failed",
      `The Docker engine at ${engine.address} has no image ${spec.image}. Prepare it first.`,
    );
  }
  const workdir = posix.resolve("/", image.workdir, spec.workdir ?? ".");
  // Creating and starting are never aborted: the engine would finish them behind the removal's back.
  await createContainer(engine, {
    ...placement,
    name,
    image: spec.image,
    command: spec.command ?? IDLE_COMMAND,
    // The idle shell reaps zombies itself, and as pid 1 it survives `kill -9 -1`, unlike init's child.
    init: spec.command !== undefined || image.hasEntrypoint,
    workdir,
    env: spec.env ?? {},
    network: spec.network !== "no-network",
  });
  await makeFolders(engine, name, { folders: LOG_FOLDERS, mode: 0o777 }, signal);
  await startContainer(engine, name);
  const shells = new ShellPool(container);
  shells.keep(await shells.open(undefined, signal));
  const defaults = { workdir, env: { ...image.env, ...spec.env } };
  return { container, shells, defaults, ready: Promise.resolve() };
}

/** The error for a launch that failed, which is the image's if the engine did its part. */
export function startFailure(spec: SandboxSpec, error: unknown): unknown {
  const wasRefused = error instanceof EngineError && error.status !== undefined;
  if (!wasRefused && !hasCause(error, "sandbox_ended", "sandbox_unusable")) return error;
  const detail = error instanceof EngineError ? error.detail : messageOf(error);
  return new SlotpoolError(
    "sandbox_start_failed",
    `A sandbox of ${spec.image} did not start. An image needs /bin/sh, and an entrypoint that ` +
      `runs its arguments and stays up. ${detail}`,
  );
}
