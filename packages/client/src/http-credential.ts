import { type ApiKey, keyToSend, nodePass, SlotpoolError } from "@slotpool/protocol";

const MAX_PASSES = 20_000;

/** By node and key. Signing one takes a tenth of a millisecond. */
const passes = new Map<string, string>();

/** What a peer is sent in `X-API-Key`. */
export function credentialFor(peer: { name: string; apiKey: ApiKey; nodeId?: string }): string {
  const key = keyToSend(peer.apiKey);
  if (/[^\x20-\x7e\xa0-\xff]/.test(key)) {
    throw new SlotpoolError(
      "invalid_config",
      `The API key for ${peer.name} holds a line break, or another character that HTTP cannot ` +
        "carry. Remove it from SLOTPOOL_API_KEY or terminal_env.runtime.node_api_key.",
    );
  }
  if (peer.nodeId === undefined) return key;
  const name = `${peer.nodeId} ${key}`;
  let pass = passes.get(name);
  if (pass === undefined) {
    if (passes.size >= MAX_PASSES) passes.clear();
    pass = nodePass(key, peer.nodeId);
    passes.set(name, pass);
  }
  return pass;
}
