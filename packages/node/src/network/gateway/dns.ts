import { STAND_IN_ADDRESS } from "../rules.ts";

const HEADER_BYTES = 12;
const TYPE_A = 1;
const NO_SUCH_NAME = 3;
/** A response, with recursion asked for and available. */
const REPLY_FLAGS = 0x8180;
/** The question's name, type A, class IN, not to be cached, and four bytes of address. */
const ANSWER = Buffer.concat([
  Buffer.from("c00c" + "0001" + "0001" + "00000000" + "0004", "hex"),
  Buffer.from(STAND_IN_ADDRESS.split(".").map(Number)),
]);

/**
 * Answers a query without asking anybody, so that nothing leaves the sandbox by way of DNS.
 * Undefined for what is no query.
 */
export function answerQuery(query: Buffer, allows: (name: string) => boolean): Buffer | undefined {
  const isOneQuestion =
    query.length > HEADER_BYTES && query.readUInt8(2) < 8 && query.readUInt16BE(4) === 1;
  if (!isOneQuestion) return undefined;
  const labels: string[] = [];
  let at = HEADER_BYTES;
  for (let length = query[at]; length; length = query[at]) {
    if (length > 63 || at > HEADER_BYTES + 255) return undefined;
    labels.push(query.toString("latin1", at + 1, at + 1 + length));
    at += 1 + length;
  }
  const end = at + 5;
  if (end > query.length) return undefined;
  const exists = allows(labels.join(".").toLowerCase());
  const hasAnswer = exists && query.readUInt16BE(at + 1) === TYPE_A;
  const reply = Buffer.concat([query.subarray(0, end), ...(hasAnswer ? [ANSWER] : [])]);
  reply.writeUInt16BE(REPLY_FLAGS | (exists ? 0 : NO_SUCH_NAME), 2);
  reply.fill(0, 6, HEADER_BYTES).writeUInt16BE(hasAnswer ? 1 : 0, 6);
  return reply;
}
