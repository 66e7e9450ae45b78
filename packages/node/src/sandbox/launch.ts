import { posix } from "node:path";
import {
  type BlobSource,
  hasCause,
  messageOf,
  type Privileges,
  type Resources,
  type SandboxSpec,
  SlotpoolError,
} from "@slotpool/protocol";
import type { CommandContext } from "../commands/command.ts";
import { withoutComments } from "../commands/scripts.ts";
import { Shell } from "../commands/shell.ts";
import { ShellPool } from "../commands/shell-pool.ts";
import { makeFolders } from "../engine/archives.ts";
import {
  type ContainerSpec,
  createContainer,
  moveToCores,
  type Placement,
  startContainer,
} from "../engine/containers.ts";
import { EngineError } from "../engine/engine.ts";
import { attachTo } from "../engine/execs.ts";
import { type ImageInfo, inspectImage } from "../engine/images.ts";
import type { Images } from "../images/index.ts";
import type { Journal, SandboxRecord } from "../journal.ts";
import { LABELS } from "../labels.ts";
import type { Attachment, AttachRequest, Networks } from "../network/index.ts";
import type { ServiceGroup } from "../services/group.ts";
import { Layout, type LayoutRequest } from "../services/layout.ts";
import { startInOrder } from "../services/start-order.ts";
import type { Toolkits } from "../toolkits/toolkits.ts";
import { onAbort } from "../util/waits.ts";
import type { Container } from "./container.ts";
import type { CoreSet, Cores } from "./cores.ts";
import type { DiskQuotas } from "./disk-quotas.ts";
import idle from "./idle.sh?raw";
import { canChangeNetwork, type PrivilegePolicy } from "./privileges.ts";
import type { Snapshots } from "./snapshots.ts";

const IDLE_COMMAND = ["/bin/sh", "-c", withoutComments(idle), "idle"];
const LOG_FOLDERS = ["/logs/verifier", "/logs/agent", "/logs/artifacts"];
/** mkdir leaves the mode of a folder that exists, so only then is chmod needed. */
const MAKE_LOG_FOLDERS =
  `_sp_logs='${LOG_FOLDERS.join(" ")}'; _sp_find chmod; _sp_chmod=$_sp_found; ` +
  '[ -e /logs ] || _sp_chmod=:; _sp_find mkdir && "$_sp_found" -p -m 777 $_sp_logs && ' +
  '"$_sp_chmod" 777 $_sp_logs';

export interface LauncherParts {
  nodeId: string;
  /** What every container gets, unless its grant states resources. */
  placement: Placement;
  networks: Networks;
  images: Images;
  cores: Cores;
  diskQuotas: DiskQuotas;
  privileges: PrivilegePolicy;
  snapshots: Snapshots;
  toolkits: Toolkits;
  journal: Journal;
  /** Where the files of volumes come from. */
  blobs: BlobSource;
  transferLimitMiB: number;
}

export interface LaunchRequest {
  id: string;
  spec: SandboxSpec;
  limits: Required<Resources>;
  /** Holds the spec's toolkit. */
  toolkitVolume?: string | undefined;
  /** The prepared images of the sidecars that name one. */
  sidecarImages?: ReadonlyMap<string, string>;
  /** In place of the node's. */
  blobs?: BlobSource | undefined;
  /** A warm sandbox has none yet. */
  leaseId: string | undefined;
}

/** A container in which commands can run. */
export interface Launched {
  context: CommandContext;
  /** None for a sandbox in the host's own network. */
  network: Attachment | undefined;
  record: SandboxRecord;
  /** Set if its spec has services. */
  group?: ServiceGroup | undefined;
}

/** Finishes a launch, with little work and perhaps a long wait. */
export type Launching = () => Promise<Launched>;

/** Makes containers. What each one takes of the node is given back when it is gone. */
export class Launcher {
  constructor(private readonly parts: LauncherParts) {}

  /** Throws what is wrong with a spec on this node, without a call to the engine. */
  check(spec: SandboxSpec, leaseId: string | undefined): Privileges {
    this.parts.snapshots.find(spec.image, leaseId);
    const [privileges = {}, ...ofSidecars] = [spec, ...(spec.services?.sidecars ?? [])].map(
      (each) => this.parts.privileges.check(each.privileges),
    );
    const isLimited = policiesOf(spec).some((policy) => policy !== "public");
    if (isLimited && [privileges, ...ofSidecars].some((it) => it.namespaces?.includes("network"))) {
      throw new SlotpoolError(
        "unsupported_task",
        "The task asks for the host's network and for limits on its network. Drop one of them.",
      );
    }
    return privileges;
  }

  /**
   * Creates and starts a container, and returns once a shell in it has answered. Several containers
   * are only created: they may take minutes to become healthy, for which no turn should be held.
   */
  async launch(container: Container, request: LaunchRequest): Promise<Launching> {
    const { snapshots } = this.parts;
    const { id, spec, limits, leaseId } = request;
    const { services } = spec;
    const privileges = this.check(spec, leaseId);
    const snapshot = snapshots.find(spec.image, leaseId);
    const image = await this.#useImage(container, spec.image);
    const base = await this.#baseOf(container, request);
    const layout =
      services && (await this.#layOut(container, request, { services, base, privileges }));
    const network = layout ? layout.network : await this.#attach(container, request, privileges);

    const workdir = posix.resolve("/", image.workdir, spec.workdir ?? ".");
    const env = { ...(layout?.networkEnv ?? network?.container.env), ...spec.env };
    const { entrypoint, runsImageCommand } = services?.main ?? {};
    const runsProgram =
      runsImageCommand || (entrypoint ? entrypoint.length > 0 : image.hasEntrypoint);
    // The idle shell reaps zombies itself, and as pid 1 it survives `kill -9 -1`, unlike init's child.
    const isIdle = spec.command === undefined && (snapshot !== undefined || !runsProgram);
    const otherwise = runsImageCommand ? undefined : IDLE_COMMAND;
    const alone: ContainerSpec = {
      ...base,
      name: container.name,
      command: spec.command ?? (isIdle ? [...IDLE_COMMAND, "with-shell"] : otherwise),
      skipsEntrypoint: isIdle,
      takesInput: isIdle,
      init: !isIdle,
      workdir,
      env,
      networkMode: network?.container.networkMode ?? "host",
      emptyVolumes: snapshot?.volumes,
      toolkitVolume: request.toolkitVolume,
      privileges,
    };
    const cores = await this.#create(container, layout?.specs(alone) ?? [alone], request);
    container.wasCreated = true;
    if (snapshot) {
      await snapshots.restoreVolumes(snapshot, container);
      await snapshots.assertStartable(container);
    }

    const shells = new ShellPool(container);
    const defaults = { workdir, env: { ...image.env, ...env } };
    const context = { container, shells, defaults, ready: Promise.resolve() };
    const start = (): Promise<void> => (isIdle ? startIdle(context) : startOwnCommand(context));
    const record: SandboxRecord = {
      id,
      workdir,
      terminals: [],
      image: spec.image,
      cores: { ids: cores, cpus: limits.cpus },
      network: network?.record,
      policies: policiesOf(spec),
    };
    const group = await layout?.finish(context);
    record.services = group?.record;
    if (!layout) {
      await network?.installTrust(container.name, container.signal);
      await start();
    }
    return async () => {
      const main = { container, image: spec.image, workdir, isCopy: snapshot !== undefined, start };
      if (services && group) await startInOrder(services, main, group.sidecars);
      container.signal.throwIfAborted();
      return { context, network, record, group };
    };
  }

  /** A warm sandbox is no load, and its cores may have become busy since. So it chooses again. */
  async wake(container: Container, { cores: own }: SandboxRecord): Promise<void> {
    if (!own) return;
    const { cores } = this.parts;
    let set = cores.take(own.cpus, own.ids);
    try {
      if (set.ids.some((id) => !own.ids.includes(id))) {
        await moveToCores(container.engine, container.name, set.ids);
        own.ids = set.ids;
      }
    } catch (error) {
      if (wasUnanswered(error)) throw error;
      // Not every runtime can move a container.
      set[Symbol.dispose]();
      set = cores.hold(own.ids, own.cpus);
    } finally {
      loadWhileAlive(container, set);
    }
  }

  /** Takes again what a sandbox from before a restart had of the node. */
  resume(container: Container, { image, cores }: SandboxRecord, network?: Attachment): void {
    container.wasCreated = true;
    if (image !== undefined) container.keep(this.parts.images.pin(image));
    if (cores) loadWhileAlive(container, this.parts.cores.hold(cores.ids, cores.cpus));
    if (network) container.useNetwork(network);
  }

  async #useImage(container: Container, name: string): Promise<ImageInfo> {
    const { engine, signal } = container;
    container.keep(this.parts.images.pin(name));
    const image = await inspectImage(engine, name, signal);
    if (image) return image;
    throw new SlotpoolError(
      "sandbox_start_failed",
      `The Docker engine at ${engine.address} has no image ${name}. Prepare it first.`,
    );
  }

  async #baseOf(container: Container, request: LaunchRequest): Promise<LayoutRequest["base"]> {
    const { nodeId, placement, diskQuotas } = this.parts;
    const { id, spec, limits, leaseId } = request;
    const hasDiskQuotas = await diskQuotas.areEnforced(spec.image);
    const labels = {
      ...placement.labels,
      [LABELS.node]: nodeId,
      [LABELS.sandbox]: id,
      [LABELS.service]: "",
      ...(leaseId !== undefined && { [LABELS.lease]: leaseId }),
    };
    return {
      ...placement,
      ...limits,
      labels,
      image: spec.image,
      maxFileBytes: container.ceilingBytes,
      maxLayerBytes: hasDiskQuotas ? container.ceilingBytes : undefined,
    };
  }

  #layOut(
    container: Container,
    request: LaunchRequest,
    given: Pick<LayoutRequest, "services" | "base" | "privileges">,
  ): Promise<Layout> {
    const { cores, journal } = this.parts;
    const { sidecarImages: images = new Map(), blobs = this.parts.blobs, limits } = request;
    const sharesCores = cores.enforce(limits.cpus);
    return Layout.of(
      container,
      { ...given, network: networkRequestOf(request), images, blobs, sharesCores },
      {
        ...this.parts,
        useImage: (name) => this.#useImage(container, name),
        save: () => journal.save(),
      },
    );
  }

  async #attach(
    container: Container,
    request: LaunchRequest,
    privileges: Privileges,
  ): Promise<Attachment | undefined> {
    if (privileges.namespaces?.includes("network")) return undefined;
    const network = await this.parts.networks.attach(
      { ...networkRequestOf(request), canChangeNetwork: canChangeNetwork(privileges) },
      container.signal,
    );
    container.useNetwork(network);
    return network;
  }

  /**
   * Returns the cores that they were all given. Creating and starting are never aborted: the engine
   * would finish them behind the removal's back.
   */
  async #create(
    container: Container,
    specs: ContainerSpec[],
    request: LaunchRequest,
    mayRepeat = true,
  ): Promise<number[]> {
    const { cores } = this.parts;
    const set = cores.take(request.limits.cpus);
    const { ids } = set;
    if (request.leaseId === undefined) set[Symbol.dispose]();
    else loadWhileAlive(container, set);
    try {
      for (const spec of specs) await createContainer(container.engine, { ...spec, cores: ids });
      return ids;
    } catch (error) {
      if (!mayRepeat || !cores.learnFrom(messageOf(error))) throw error;
      return this.#create(container, specs, request, false);
    }
  }
}

function loadWhileAlive(container: Container, cores: CoreSet): void {
  onAbort(container.signal, () => cores[Symbol.dispose]());
}

const networkRequestOf = ({ id, spec }: LaunchRequest): AttachRequest => ({
  sandboxId: id,
  policy: spec.network ?? "public",
  laterPolicies: spec.laterNetworks,
});

const policiesOf = (spec: SandboxSpec): NonNullable<SandboxSpec["laterNetworks"]> => [
  spec.network ?? "public",
  ...(spec.laterNetworks ?? []),
];

/**
 * The main process brings the first shell, and that makes the log folders. A Docker exec and an
 * upload would together cost as much as the start itself.
 */
async function startIdle({ container, shells }: CommandContext): Promise<void> {
  const { engine, name, signal } = container;
  const socket = await attachTo(engine, name, signal);
  await startContainer(engine, name).catch((error: unknown) => {
    socket.destroy();
    throw error;
  });
  const first = await Shell.ofMainProcess(container, socket, MAKE_LOG_FOLDERS);
  shells.keep(first ?? (await shells.open(undefined, signal)));
  // That fails for a user other than root, and in an image without mkdir.
  if (!first?.isPrepared) await makeLogFolders(container);
}

async function startOwnCommand({ container, shells }: CommandContext): Promise<void> {
  await makeLogFolders(container);
  await startContainer(container.engine, container.name);
  shells.keep(await shells.open(undefined, container.signal));
}

function makeLogFolders({ engine, name, signal }: Container): Promise<void> {
  return makeFolders(engine, name, { folders: LOG_FOLDERS, mode: 0o777 }, signal);
}

/** Whether the engine did its part in a launch that failed. */
export function isImagesFault(error: unknown): boolean {
  const wasRefused = error instanceof EngineError && error.status !== undefined;
  return wasRefused || hasCause(error, "sandbox_ended", "sandbox_unusable");
}

/** Whether the engine took a call, and gave no answer. */
export function wasUnanswered(error: unknown): boolean {
  return error instanceof EngineError && error.status === undefined && !error.unreachable;
}

/** For a snapshot, whose files are the agent's work, the error is one that earns no retry. */
export function startFailure(spec: SandboxSpec, error: unknown, isSnapshot: boolean): unknown {
  if (!isImagesFault(error) && !(isSnapshot && wasUnanswered(error))) return error;
  const detail = error instanceof EngineError ? error.detail : messageOf(error);
  return isSnapshot
    ? new SlotpoolError("sandbox_unusable", `The snapshot's files do not start. ${detail}`)
    : new SlotpoolError(
        "sandbox_start_failed",
        `A sandbox of ${spec.image} did not start. An image needs /bin/sh, and an entrypoint ` +
          `that runs its arguments and stays up. ${detail}`,
      );
}
