import { createSecureContext, type SecureContextOptions, type Server } from "node:tls";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { followFiles, readTexts, type Watch } from "./watched-files.ts";

/** Paths of PEM files. */
export interface TlsFiles {
  /** The server's certificate, then any intermediate ones. */
  cert: string;
  key: string;
}

export interface Certificate {
  options: SecureContextOptions;
  /** Gives new connections the files' contents whenever they change. Open ones go on. */
  renewOn(server: Server, watch: Watch): void;
}

export async function readCertificate(files: TlsFiles): Promise<Certificate> {
  const paths = [files.cert, files.key];
  const check = ([cert, key]: string[]): SecureContextOptions => {
    const options = { cert, key, minVersion: "TLSv1.2" } as const;
    try {
      // Node takes an empty file for none, and would then fail every handshake.
      if (!cert || !key) throw new Error("one is empty");
      createSecureContext(options);
    } catch (error) {
      throw new SlotpoolError(
        "invalid_config",
        `Cannot serve TLS with ${paths.join(" and ")} (${messageOf(error)}). Give a PEM ` +
          "certificate and its private key, with no passphrase.",
      );
    }
    return options;
  };
  const first = await readTexts(paths);
  return {
    options: check(first),
    renewOn: (server, watch) =>
      followFiles(paths, first, (texts) => server.setSecureContext(check(texts)), watch),
  };
}
