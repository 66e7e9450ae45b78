import type { Duplex } from "node:stream";

const HANDSHAKE_RECORD = 22;
const CLIENT_HELLO = 1;
const SERVER_NAME = 0;
const MAX_HELLO_BYTES = 32 * 1024;
/** Each piece has the whole read again, so a trickle would cost the node dearly. */
const MAX_PIECES = 64;
const HELLO_TIMEOUT_MS = 30_000;

/** The server's name in a TLS client's first message, which is left in the stream to be read again. */
export function peekServerName(client: Duplex): Promise<string> {
  return new Promise((resolve, reject) => {
    const pieces: Buffer[] = [];
    const timer = setTimeout(() => client.destroy(), HELLO_TIMEOUT_MS);
    const onData = (piece: Buffer): void => {
      pieces.push(piece);
      const bytes = Buffer.concat(pieces);
      try {
        const name = serverNameOf(bytes);
        if (name === undefined) {
          if (bytes.length < MAX_HELLO_BYTES && pieces.length < MAX_PIECES) return;
          throw new Error("the TLS greeting is too long");
        }
        clearTimeout(timer);
        client.pause().off("data", onData).unshift(bytes);
        resolve(name);
      } catch {
        client.destroy();
      }
    };
    client.on("data", onData).once("close", () => {
      clearTimeout(timer);
      reject(new Error("the client named no TLS server"));
    });
    client.resume();
  });
}

/** Undefined while more bytes are needed. Throws unless they name exactly one server. */
export function serverNameOf(bytes: Buffer): string | undefined {
  const fragments: Buffer[] = [];
  for (let at = 0; at < bytes.length && fragments.length < MAX_PIECES; ) {
    if (bytes[at] !== HANDSHAKE_RECORD) throw new Error("not a TLS handshake");
    if (at + 5 > bytes.length) break;
    const end = at + 5 + bytes.readUInt16BE(at + 3);
    fragments.push(bytes.subarray(at + 5, end));
    const message = Buffer.concat(fragments);
    if (message.length >= 4 && message.length >= 4 + message.readUIntBE(1, 3))
      return nameIn(message);
    at = end;
  }
  return undefined;
}

function nameIn(message: Buffer): string {
  const outer = new Reader(message);
  if (outer.number(1) !== CLIENT_HELLO) throw new Error("not a client's greeting");
  const hello = outer.vector(3);
  hello.take(2 + 32); // The version and the random bytes,
  for (const lengthBytes of [1, 2, 1]) hello.vector(lengthBytes); // session, ciphers, compression.
  const names: string[] = [];
  for (const extensions = hello.vector(2); extensions.rest.length > 0; ) {
    const [type, body] = [extensions.number(2), extensions.vector(2)];
    if (type !== SERVER_NAME) continue;
    for (const list = body.vector(2); list.rest.length > 0; ) {
      list.take(1);
      names.push(list.vector(2).rest.toString("latin1"));
    }
  }
  const [name, other] = names;
  if (name === undefined || other !== undefined) throw new Error("not one server's name");
  return name.toLowerCase().replace(/\.$/, "");
}

class Reader {
  constructor(public rest: Buffer) {}

  take(count: number): Buffer {
    if (count > this.rest.length) throw new Error("the greeting is cut short");
    const taken = this.rest.subarray(0, count);
    this.rest = this.rest.subarray(count);
    return taken;
  }

  number(bytes: number): number {
    return this.take(bytes).readUIntBE(0, bytes);
  }

  /** What follows a length of this many bytes. */
  vector(lengthBytes: number): Reader {
    return new Reader(this.take(this.number(lengthBytes)));
  }
}
