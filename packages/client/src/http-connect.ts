// How every client of ours opens a connection, and whom it trusts.
import { readFileSync } from "node:fs";
import { createSecureContext, rootCertificates } from "node:tls";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { buildConnector } from "undici";

const CONNECT_TIMEOUT_MS = 5000;

const usual = buildConnector({ timeout: CONNECT_TIMEOUT_MS });
let withCa: { pem: string; connect: buildConnector.connector } | undefined;

/**
 * Trusts the CAs in the file that SLOTPOOL_TLS_CA names, besides Node's own. The file is read for
 * each connection, which costs far less than its handshake, so a CA can change without a restart.
 */
export const connect: buildConnector.connector = (options, callback) => {
  const path = process.env.SLOTPOOL_TLS_CA;
  if (!path || options.protocol !== "https:") return usual(options, callback);
  try {
    const pem = readFileSync(path, "utf8");
    if (!pem.includes("-----END CERTIFICATE-----")) throw new Error("it holds no certificate");
    if (pem !== withCa?.pem) {
      const secureContext = createSecureContext({ ca: [...rootCertificates, pem] });
      withCa = { pem, connect: buildConnector({ timeout: CONNECT_TIMEOUT_MS, secureContext }) };
    }
  } catch (error) {
    // A file that is being replaced must not fail a rollout, so the last good one stands.
    if (!withCa) {
      const message = `Cannot use the CA in ${path} (${messageOf(error)}). Correct SLOTPOOL_TLS_CA.`;
      return queueMicrotask(() => callback(new SlotpoolError("invalid_config", message), null));
    }
  }
  withCa.connect(options, callback);
};

/** The fix for a connection that failed with this code, if TLS may be why. */
export function tlsAdvice(code: string, url: string): string | undefined {
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") {
    return "Its certificate is for other names. Call it by one of them, or add this one.";
  }
  if (/^CERT_(HAS_EXPIRED|NOT_YET_VALID)$/.test(code)) {
    return "Renew its certificate, or correct the clock.";
  }
  if (/CERT|UNABLE_TO_VERIFY/.test(code)) {
    return "Its certificate is not trusted. Name the file of its CA in SLOTPOOL_TLS_CA.";
  }
  if (/^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/.test(code)) {
    return "It does not speak TLS. Call it with http://, or give it --tls-cert.";
  }
  if (code === "UND_ERR_SOCKET" && url.startsWith("http:")) {
    return "Start it, or correct the address. If it has --tls-cert, call it with https://.";
  }
  return undefined;
}
