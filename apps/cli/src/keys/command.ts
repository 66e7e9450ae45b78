import { callJson } from "@slotpool/client";
import {
  apiKeyFrom,
  DEFAULT_TENANT,
  DEVELOPMENT_KEY,
  Id,
  issueKey,
  KeyInfo,
  KeyList,
  type NewKey,
  proofOf,
  Role,
  SlotpoolError,
} from "@slotpool/protocol";
import { Command, InvalidArgumentError, Option } from "commander";
import type { z } from "zod";
import { clientOf, type PoolFlags, poolCommand } from "../pool/command.ts";
import { expectScheduler } from "../pool/expect-scheduler.ts";
import { print } from "../terminal/print.ts";
import { table } from "../terminal/table.ts";
import { duration } from "../terminal/words.ts";

const ROLES_HELP = `
Roles:
  client    leases slots and submits runs, for its own tenant alone
  node      for \`slotpool node\`
  runner    for \`slotpool runner\`
  operator  does anything, as the shared key does`;

interface CreateFlags extends PoolFlags {
  role: Role;
  tenant?: string;
  name?: string;
}

export function keysCommand(): Command {
  const list = poolCommand("list", "list keys, oldest first")
    .showHelpAfterError("See: slotpool keys --help")
    .action(listKeys);
  const create = poolCommand("create", "make a key, and print it this once")
    .addOption(
      new Option("--role <role>", "what it may do").choices(Role.options).default("client"),
    )
    .option("--tenant <name>", `whom it acts for (a client's default: ${DEFAULT_TENANT})`, tenantOf)
    .option("--name <text>", "says whose it is, in the list")
    .addHelpText("after", ROLES_HELP)
    .action(createKey);
  const revoke = poolCommand("revoke", "end a key, on every scheduler and node")
    .argument("<id>")
    .action(revokeKey);
  return new Command("keys")
    .description("create, list and revoke keys; needs an operator's key")
    .addCommand(list, { isDefault: true })
    .addCommand(create)
    .addCommand(revoke);
}

function tenantOf(text: string): string {
  if (Id.safeParse(text).success) return text;
  throw new InvalidArgumentError("Give 1 to 80 letters, digits, dots, dashes or _.");
}

const call = <T>(
  flags: PoolFlags,
  request: Parameters<typeof callJson>[1],
  schema: z.ZodType<T>,
): Promise<T> => callJson(clientOf(flags).peer, request, schema);

async function createKey(flags: CreateFlags): Promise<void> {
  const { role, name, tenant = role === "client" ? DEFAULT_TENANT : undefined } = flags;
  const { id, key } = issueKey();
  const json: NewKey = { role, tenant, name, ...proofOf(key) };
  const request = call(flags, { method: "PUT", path: `/v1/keys/${id}`, json }, KeyInfo);
  const info = await expectScheduler(flags.scheduler, request);
  // The key alone goes to stdout, so that a script can capture it.
  print(flags.json, { ...info, key }, [key]);
  if (!flags.json) {
    const whose = tenant === undefined ? "" : ` of the tenant ${tenant}`;
    console.error(`That is the ${role} key ${id}${whose}. Keep it: the pool has only its hash.`);
  }
  if (apiKeyFrom(process.env) === DEVELOPMENT_KEY) {
    console.error(
      "This pool's shared key is the public development key, with which anybody on its machine " +
        "is an operator. Start it with a secret in SLOTPOOL_API_KEY.",
    );
  }
}

async function listKeys(flags: PoolFlags): Promise<void> {
  const request = call(flags, { method: "GET", path: "/v1/keys" }, KeyList);
  const { keys } = await expectScheduler(flags.scheduler, request);
  const ago = (atMs: number): string => duration(Math.max(Date.now() - atMs, 0));
  const rows = keys.map((key) => [
    key.id,
    key.role,
    key.tenant ?? "",
    ago(key.createdAtMs),
    key.revokedAtMs === undefined ? "active" : `revoked ${ago(key.revokedAtMs)} ago`,
    key.name,
  ]);
  print(flags.json, { keys }, [
    ...table(["Key", "Role", "Tenant", "Age", "State", "Name"], rows),
    ...(keys.length > 0
      ? []
      : ["The pool has only its shared key. Make one: slotpool keys create"]),
  ]);
}

async function revokeKey(given: string, flags: PoolFlags): Promise<void> {
  // Given a whole key, send its id alone: an error would repeat the rest.
  const id = /^(?:spk_)?([\w.-]+?)(?:_[0-9a-f]{64})?$/.exec(given)?.[1];
  if (id === undefined || !Id.safeParse(id).success) {
    throw new SlotpoolError("invalid_request", "That is no key's id. `slotpool keys` lists them.");
  }
  const info = await call(flags, { method: "DELETE", path: `/v1/keys/${id}` }, KeyInfo);
  print(flags.json, info, [`Revoked ${id}. Every scheduler and node refuses it within 15 s.`]);
}
