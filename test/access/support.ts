import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { callJson, SchedulerClient } from "@slotpool/client";
import { issueKey, KeyInfo, proofOf, type Role } from "@slotpool/protocol";
import { tempDir } from "../support/temp.ts";

/** Makes a key as `slotpool keys create` does, and a client that uses it. */
export async function createKey(operator: SchedulerClient, role: Role, tenant?: string) {
  const { id, key } = issueKey();
  const json = { role, tenant, ...proofOf(key) };
  await callJson(operator.peer, { method: "PUT", path: `/v1/keys/${id}`, json }, KeyInfo);
  return { id, key, client: new SchedulerClient({ url: operator.peer.url, apiKey: key }) };
}

/** One bare request. Gives its status, and the code of the error if there is one. */
export async function send(url: string, key: string | undefined, method = "GET", json?: unknown) {
  const reply = await fetch(url, {
    method,
    headers: {
      ...(key !== undefined && { "x-api-key": key }),
      ...(json !== undefined && { "content-type": "application/json" }),
    },
    body: JSON.stringify(json),
  });
  const text = await reply.text();
  return { status: reply.status, text, code: /"code":"(\w+)"/.exec(text)?.[1] };
}

const openssl = (folder: string, args: string) =>
  promisify(execFile)("openssl", args.split(" "), { cwd: folder });
const NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

/** A private CA. `issue` writes a new certificate for 127.0.0.1, always to the same two files. */
export async function privateCa() {
  const folder = tempDir();
  await openssl(folder, `req -x509 ${NEW_KEY} -subj /CN=ca -days 2 -keyout ca.key -out ca.pem`);
  await writeFile(join(folder, "names"), "subjectAltName=IP:127.0.0.1\n");
  const issue = async (name: string) => {
    await openssl(folder, `req ${NEW_KEY} -subj /CN=${name} -keyout key.pem -out request.pem`);
    await openssl(
      folder,
      "x509 -req -in request.pem -CA ca.pem -CAkey ca.key -CAcreateserial -days 2 -extfile names -out cert.pem",
    );
  };
  await issue("first");
  const [ca, cert, key] = ["ca", "cert", "key"].map((name) => join(folder, `${name}.pem`));
  return { ca, cert, key, issue };
}
