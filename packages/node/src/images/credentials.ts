import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { SlotpoolError } from "@slotpool/protocol";
import { z } from "zod";
import type { RegistryAuth } from "../engine/images/transfers.ts";
import { ignore } from "../util/waits.ts";
import { canonicalHost } from "./names.ts";
import type { ImageLogger } from "./types.ts";

const HELPER_TIMEOUT_MS = 20_000;
const HUB_ADDRESS = "https://index.docker.io/v1/";
const MAX_SECRETS = 256;
/** Hiding a shorter one would garble a log, and show it by what is missing. */
const MIN_SECRET_LENGTH = 4;

const text = z.string().optional();
const Config = z.object({
  auths: z
    .record(
      z.string(),
      z.object({ auth: text, username: text, password: text, identitytoken: text }),
    )
    .nullish(),
  credHelpers: z.record(z.string(), z.string()).nullish(),
  credsStore: text,
});
const HelperReply = z.object({ Username: z.string(), Secret: z.string() });

type Login = Omit<RegistryAuth, "serveraddress">;

/** Registry logins, found as the docker command finds them, and read anew for each use. */
export class Credentials {
  readonly #file: string;
  /** Those that were handed out lately, oldest first. */
  readonly #secrets = new Set<string>();

  constructor(
    folder: string | undefined,
    private readonly logger: ImageLogger | undefined,
  ) {
    const home = folder ?? (process.env.DOCKER_CONFIG || join(homedir(), ".docker"));
    this.#file = join(home, "config.json");
  }

  /** A broken file or helper is logged and gives no login, since the image may need none. */
  async authFor(registry: string): Promise<RegistryAuth | undefined> {
    const host = canonicalHost(registry);
    const serveraddress = host === "docker.io" ? HUB_ADDRESS : host;
    const { auths, credHelpers, credsStore } = await this.#readConfig();
    const helper = entryFor(credHelpers, host) ?? credsStore;
    const login =
      (helper ? await this.#askHelper(helper, serveraddress) : undefined) ??
      loginOf(entryFor(auths, host));
    if (!login) return undefined;
    const { username, password, identitytoken } = login;
    const basic = password && Buffer.from(`${username}:${password}`).toString("base64");
    this.#hide(password, identitytoken, basic);
    return { ...login, serveraddress };
  }

  /** Notes the passwords in a proxy's URLs, which a build's steps can print. */
  hideUrls(urls: string[]): void {
    for (const url of urls) {
      const password = /^(?:\w+:\/\/)?[^:/@]*:(.+)@/.exec(url)?.[1];
      this.#hide(password, password && decoded(password));
    }
  }

  redact(words: string): string {
    return [...this.#secrets].reduce((left, secret) => left.replaceAll(secret, "***"), words);
  }

  /** Leaves other errors as they are. */
  redactError(error: unknown): unknown {
    if (!(error instanceof SlotpoolError)) return error;
    const [message, log] = [this.redact(error.message), error.log && this.redact(error.log)];
    const isClean = message === error.message && log === error.log;
    return isClean ? error : new SlotpoolError(error.code, message, { log });
  }

  #hide(...secrets: (string | undefined)[]): void {
    for (const secret of secrets) {
      if (!secret || secret.length < MIN_SECRET_LENGTH) continue;
      this.#secrets.delete(secret);
      this.#secrets.add(secret);
    }
    for (const oldest of this.#secrets) {
      if (this.#secrets.size <= MAX_SECRETS) break;
      this.#secrets.delete(oldest);
    }
  }

  async #readConfig(): Promise<z.infer<typeof Config>> {
    try {
      return Config.parse(JSON.parse(await readFile(this.#file, "utf8")));
    } catch (error) {
      // Not the message, in which a parser quotes the file.
      const { code: reason = "it is not a Docker config" } = error as NodeJS.ErrnoException;
      if (reason !== "ENOENT") {
        this.logger?.warn({ file: this.#file, reason }, "cannot read registry logins");
      }
      return {};
    }
  }

  async #askHelper(helper: string, address: string): Promise<Login | undefined> {
    const program = `docker-credential-${helper}`;
    const { code, stdout } = await new Promise<{ code: unknown; stdout: string }>((resolve) => {
      const limits = { timeout: HELPER_TIMEOUT_MS, killSignal: "SIGKILL" } as const;
      const child = execFile(program, ["get"], limits, (error, stdout) =>
        resolve({ code: error ? (error.code ?? error.signal) : 0, stdout }),
      );
      child.stdin?.on("error", ignore).end(address);
    });
    if (/^credentials not found/i.test(stdout)) return undefined;
    try {
      const { Username: username, Secret: secret } = HelperReply.parse(JSON.parse(stdout));
      if (secret === "") return undefined;
      return username === "<token>" ? { identitytoken: secret } : { username, password: secret };
    } catch {
      this.logger?.warn({ program, registry: address, code }, "a credential helper gave no login");
      return undefined;
    }
  }
}

/** A key may be a host or a URL. */
function entryFor<T>(entries: Record<string, T> | null | undefined, host: string): T | undefined {
  const hostOf = (key: string): string => canonicalHost(key.replace(/^https?:\/\/|\/.*$/g, ""));
  return Object.entries(entries ?? {}).find(([key]) => hostOf(key) === host)?.[1];
}

function loginOf(entry: (Login & { auth?: string }) | undefined): Login | undefined {
  if (!entry) return undefined;
  const pair = Buffer.from(entry.auth ?? "", "base64").toString();
  const [username, password] = pair ? pair.split(/:(.*)/s) : [entry.username, entry.password];
  const { identitytoken } = entry;
  return password || identitytoken ? { username, password, identitytoken } : undefined;
}

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
