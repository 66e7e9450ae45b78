// The flags for a daemon's key, its TLS and its rate limit.
import { resolve } from "node:path";
import { type ApiKey, apiKeyFrom, SlotpoolError } from "@slotpool/protocol";
import {
  DEFAULT_REQUESTS_PER_SECOND,
  type ListenerOptions,
  type Logger,
  openKeyFile,
} from "@slotpool/service";
import type { Command } from "commander";
import { setting, wholeNumber } from "../options.ts";
import type { Keep } from "./serve.ts";

const KEY_HELP =
  "\nThe key is read from --api-key-file or SLOTPOOL_API_KEY, never from a flag, which other users" +
  "\ncould see. Without it the development key is used, on loopback only.";

export interface CredentialFlags {
  apiKeyFile?: string;
  tlsCa?: string;
}

export interface ListenerFlags {
  tlsCert?: string;
  tlsKey?: string;
  rateLimit: number;
}

export function addCredentialOptions(command: Command): Command {
  return command
    .addOption(
      setting(
        "--api-key-file <file>",
        "keys, one to a line, the first being sent; re-read as it changes",
      ),
    )
    .addOption(setting("--tls-ca <file>", "a private CA to trust when calling the pool, as PEM"))
    .addHelpText("after", KEY_HELP);
}

/** Also makes this process trust the CA. */
export async function credentialsOf(
  { apiKeyFile, tlsCa }: CredentialFlags,
  logger: Logger,
  keep: Keep,
): Promise<ApiKey> {
  if (tlsCa) process.env.SLOTPOOL_TLS_CA = resolve(tlsCa);
  if (!apiKeyFile) return apiKeyFrom(process.env);
  const closing = new AbortController();
  keep({ close: async () => closing.abort() });
  return openKeyFile(apiKeyFile, { signal: closing.signal, logger });
}

export function addListenerOptions(command: Command): Command {
  return command
    .addOption(
      setting("--tls-cert <file>", "serve HTTPS with this PEM file; re-read as it changes"),
    )
    .addOption(setting("--tls-key <file>", "the certificate's private key"))
    .addOption(
      setting("--rate-limit <n>", "requests a second for each key; 0 is no limit")
        .argParser(wholeNumber(0, 10_000_000))
        .default(DEFAULT_REQUESTS_PER_SECOND),
    );
}

export function listenerOf(flags: ListenerFlags): Omit<ListenerOptions, "listen"> {
  const { tlsCert: cert, tlsKey: key, rateLimit } = flags;
  if (!cert !== !key) {
    throw new SlotpoolError("invalid_config", "Give both --tls-cert and --tls-key, or neither.");
  }
  return { tls: cert && key ? { cert, key } : undefined, requestsPerSecond: rateLimit };
}
