import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { S3 } from "@aws-sdk/client-s3";
import { vi } from "vitest";
import { onFreePorts, startServer, type TestServer } from "./servers.ts";

export const BUCKET = "pool";
const S3_KEY = { accessKeyId: "test-key-id", secretAccessKey: "test-s3cret" };
/** Each has a port for HTTP and one for gRPC. */
const PARTS = ["s3", "master", "volume", "filer"];
const READY = { timeout: 90_000, interval: 100 };

export interface TestS3 extends TestServer {
  endpoint: string;
  /** For looking behind the store's back. */
  client: S3;
}

/** A real SeaweedFS on loopback with one empty bucket. It becomes this process's only S3. */
export async function startS3(): Promise<TestS3> {
  const { server, ports } = await onFreePorts(2 * PARTS.length, async (ports) => ({
    server: await startServer("weed", (folder) => argsOf(folder, ports), /Start Seaweed S3 API/),
    ports,
  }));
  const endpoint = `http://127.0.0.1:${ports[0]}`;
  pointAt(endpoint);
  const client = new S3({ endpoint, forcePathStyle: true, credentials: S3_KEY });
  const stop = async (): Promise<void> => {
    client.destroy();
    await server.stop();
    // No flag moves these out of /tmp.
    for (const [index, part] of PARTS.entries()) {
      rmSync(`/tmp/seaweedfs-${part}-grpc-${ports[index + PARTS.length]}.sock`, { force: true });
    }
  };
  try {
    await vi.waitFor(() => client.createBucket({ Bucket: BUCKET }), READY);
    // It takes one write at once, and holds up the rest for its first 15 s. No flag shortens that.
    for (const Key of ["first", "second"]) {
      await vi.waitFor(() => client.putObject({ Bucket: BUCKET, Key, Body: Key }), READY);
    }
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...server, stop, endpoint, client };
}

/** Replaces every AWS variable, so that no key, file or role of the machine is ever looked for. */
export function pointAt(endpoint: string, overrides: Record<string, string> = {}): void {
  for (const name of Object.keys(process.env)) {
    if (name.startsWith("AWS_")) vi.stubEnv(name, undefined);
  }
  const variables = {
    AWS_ENDPOINT_URL: endpoint,
    AWS_REGION: "us-east-1",
    AWS_ACCESS_KEY_ID: S3_KEY.accessKeyId,
    AWS_SECRET_ACCESS_KEY: S3_KEY.secretAccessKey,
    AWS_CONFIG_FILE: "/dev/null",
    AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
    AWS_EC2_METADATA_DISABLED: "true",
    AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
    ...overrides,
  };
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
}

function argsOf(folder: string, ports: number[]): string[] {
  const credentials = [{ accessKey: S3_KEY.accessKeyId, secretKey: S3_KEY.secretAccessKey }];
  const identities = [{ name: "test", credentials, actions: ["Admin", "Read", "Write", "List"] }];
  writeFileSync(join(folder, "s3.json"), JSON.stringify({ identities }));
  const portFlags = PARTS.flatMap((part, index) => [
    `-${part}.port=${ports[index]}`,
    `-${part}.port.grpc=${ports[index + PARTS.length]}`,
  ]);
  return [
    "server",
    `-dir=${folder}`,
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    ...portFlags,
    "-master.telemetry=false",
    "-master.volumeSizeLimitMB=1024",
    "-volume.max=32",
    "-volume.minFreeSpace=0",
    "-filer",
    "-filer.localSocket=filer.sock",
    "-s3",
    "-s3.config=s3.json",
    "-s3.localSocket=s3.sock",
    "-s3.port.iceberg=0",
  ];
}
