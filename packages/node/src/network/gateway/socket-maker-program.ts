/**
 * Runs in another network namespace than its parent, which Node cannot enter, and hands it sockets.
 * A socket stays in the namespace where it was made. Ends when the parent does.
 */
export const SOCKET_MAKER_PROGRAM: string = `
const { createSocket } = require("node:dgram");
const { Resolver } = require("node:dns/promises");
const { once } = require("node:events");
const { connect, createServer } = require("node:net");

const operations = {
  async listen({ port }) {
    const server = createServer().listen(port, "127.0.0.1");
    await once(server, "listening");
    return { handle: server };
  },
  async bind({ port }) {
    const socket = createSocket("udp4").bind(port, "127.0.0.1");
    await once(socket, "listening");
    return { handle: socket };
  },
  async connect({ address, port, timeoutMs }) {
    // Paused, so that what a server says first is left for the parent to read.
    const socket = connect({ host: address, port }).pause();
    const timer = setTimeout(() => socket.destroy(new Error("connect ETIMEDOUT")), timeoutMs);
    await once(socket, "connect").finally(() => clearTimeout(timer));
    return { handle: socket.on("error", () => {}) };
  },
  async resolve({ name, nameservers }) {
    const resolver = new Resolver({ timeout: 2000, tries: 2 });
    resolver.setServers(nameservers);
    const found = await Promise.allSettled([resolver.resolve4(name), resolver.resolve6(name)]);
    return { addresses: found.flatMap(({ value }) => value ?? []) };
  },
};

process.on("message", async ({ id, operation, ...request }) => {
  try {
    const { handle, addresses } = await operations[operation](request);
    process.send({ id, addresses }, handle);
  } catch (error) {
    process.send({ id, error: error.message });
  }
});
process.on("disconnect", () => process.exit());
`;
