import { type ApiKey, keyToSend, nodePass } from "@slotpool/protocol";
import { callerSignal, field, readBody } from "@slotpool/service";
import type { FastifyInstance } from "fastify";
import type { Core } from "../core.ts";
import { poolStatus } from "../nodes.ts";
import { allocateGroup } from "./groups.ts";
import type { NodeCalls, Target } from "./node-calls.ts";
import type { ListedNode } from "./nodes-file.ts";
import { listGroups, releaseAll, releaseGroup } from "./scripts.ts";
import { assignmentsOf, nodeUrlsOf, statusOf } from "./status.ts";

/** A node allows 600 s for a clone, and as much for its LFS files. */
const SETUP_TIMEOUT_MS = 1_260_000;
const CLEANUP_TIMEOUT_MS = 120_000;

const { text, integer, optional } = field;

interface Parts {
  core: Core;
  calls: NodeCalls;
  listed: ListedNode[];
  /** Opens the nodes that are not listed. */
  poolKey: ApiKey;
  hfToken: string | undefined;
  allocateWaitMs: number;
}

export function setaRoutes(routes: FastifyInstance, parts: Parts): void {
  const { core, calls, listed, poolKey, hfToken, allocateWaitMs } = parts;
  const { database } = core;
  const targets = async (): Promise<Target[]> => {
    const { nodes } = await poolStatus(database);
    // Any node's key can register an address, so an unlisted one is never sent the pool's key.
    const unlisted = (url: string): Target => {
      const there = nodes.filter((node) => node.url === url);
      const nodeId = (there.find(({ healthy }) => healthy) ?? there[0])?.nodeId ?? "";
      return { url, apiKey: nodePass(keyToSend(poolKey), nodeId) };
    };
    return nodeUrlsOf(listed, nodes).map(
      (url) => listed.find((node) => node.url === url) ?? unlisted(url),
    );
  };

  routes.post("/allocate_group", async ({ body }, reply) => {
    const { task_id, n_slots } = readBody(body, { task_id: text, n_slots: integer });
    const poll = { waitMs: allocateWaitMs, signal: callerSignal(reply) };
    const slots = await allocateGroup(core, { taskId: task_id, slots: n_slots }, poll);
    return { task_id, assignments: assignmentsOf(slots) };
  });

  routes.post("/release_group", async ({ body }) => {
    const { task_id } = readBody(body, { task_id: text });
    return { task_id, released_slots: await releaseGroup(database, { taskId: task_id }) };
  });

  routes.get("/status", async () => {
    const [{ nodes }, groups] = await Promise.all([poolStatus(database), listGroups(database)]);
    return statusOf(listed, nodes, groups);
  });

  routes.post("/setup_dataset", async ({ body }) => {
    const { dataset_name, hf_token } = readBody(body, {
      dataset_name: text,
      hf_token: optional(text),
    });
    const json = { dataset_name, hf_token: hf_token || hfToken };
    const call = { path: "/setup", json, timeoutMs: SETUP_TIMEOUT_MS };
    return { dataset_name, ...(await calls.fanOut(await targets(), call)) };
  });

  routes.post("/cleanup", async () => {
    const call = { path: "/cleanup", timeoutMs: CLEANUP_TIMEOUT_MS };
    const outcome = await calls.fanOut(await targets(), call);
    return { ...outcome, released_groups: await releaseAll(database, {}) };
  });
}
