// The variables and files through which programs learn of the operator's proxy and authorities.
import { X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { Readable } from "node:stream";
import { rootCertificates } from "node:tls";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { pack } from "tar-stream";
import { putArchive } from "../engine/archives.ts";
import type { Engine } from "../engine/engine.ts";

export interface Trust {
  /** Their contents, by their paths. */
  files: Record<string, string>;
  env: Record<string, string>;
}

const BUNDLE_PATH = "/etc/slotpool/ca.pem";
const BUNDLE_VARIABLES = [
  "SSL_CERT_FILE",
  "CURL_CA_BUNDLE",
  "REQUESTS_CA_BUNDLE",
  "PIP_CERT",
  "GIT_SSL_CAINFO",
  "NODE_EXTRA_CA_CERTS",
];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

/** `direct` are the hosts to reach without the proxy. */
export function proxyVariables(url: string, direct: string[]): Record<string, string> {
  const bypass = ["localhost", "127.0.0.1", "::1", ...direct].join(",");
  return Object.fromEntries(
    Object.entries({ http_proxy: url, https_proxy: url, no_proxy: bypass }).flatMap(
      ([name, value]) => [
        [name, value],
        [name.toUpperCase(), value],
      ],
    ),
  );
}

/** Takes the certificates alone, so that a private key in the same file reaches no sandbox. */
export async function readTrust(file: string): Promise<Trust> {
  try {
    const found = (await readFile(file, "utf8")).match(CERTIFICATE) ?? [];
    if (found.length === 0) throw new Error("it holds no certificate");
    const own = found.map((pem) => new X509Certificate(pem).toString().trim());
    return {
      files: {
        // Most of the variables replace a program's authorities, so the public ones go in too.
        [BUNDLE_PATH]: `${[...own, ...rootCertificates].join("\n")}\n`,
        "/etc/apt/apt.conf.d/99slotpool-ca": `Acquire::https::CaInfo "${BUNDLE_PATH}";\n`,
      },
      env: Object.fromEntries(BUNDLE_VARIABLES.map((name) => [name, BUNDLE_PATH])),
    };
  } catch (error) {
    throw new SlotpoolError(
      "invalid_config",
      `Cannot use the CA bundle ${file}: ${messageOf(error)}. Give a PEM file of certificates.`,
    );
  }
}

/** Copies rather than mounts, since the engine may be on another machine. */
export async function installTrust(
  engine: Engine,
  container: string,
  { files }: Trust,
  signal: AbortSignal,
): Promise<void> {
  const tar = pack();
  for (const [path, text] of Object.entries(files)) {
    tar.entry({ name: path.slice(1), mode: 0o644 }, text);
  }
  tar.finalize();
  const archive = Readable.from(tar, { objectMode: false });
  await putArchive(engine, container, { folder: "/", archive }, signal);
}
