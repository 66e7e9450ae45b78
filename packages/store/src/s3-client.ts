import type { S3 } from "@aws-sdk/client-s3";
import { SlotpoolError } from "@slotpool/protocol";

const CONNECT_TIMEOUT_MS = 5000;
/** Within a reply's body, where a slow reader is silence too. */
const SILENCE_MS = 60_000;
const MAX_SOCKETS = 256;
const TRIES = 3;

/** The endpoint that the usual variables name, unless it is AWS's own. */
export function customEndpoint(): URL | undefined {
  const text = process.env.AWS_ENDPOINT_URL_S3 || process.env.AWS_ENDPOINT_URL;
  if (!text) return undefined;
  if (/^https?:\/\/[^@?#]+$/.test(text) && URL.canParse(text)) return new URL(text);
  throw new SlotpoolError(
    "invalid_config",
    "AWS_ENDPOINT_URL must be a URL such as http://10.0.0.5:8333, with no key in it.",
  );
}

export async function createS3Client(endpoint: URL | undefined): Promise<S3> {
  const { env } = process;
  const credentials = credentialsOf(env, endpoint);
  // Its notice about future releases would land amid a daemon's JSON log.
  env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  // Loaded here, so that no other command pays for it.
  const { S3 } = await import("@aws-sdk/client-s3");
  return new S3({
    endpoint: endpoint?.href,
    forcePathStyle: endpoint !== undefined,
    region: env.AWS_REGION || env.AWS_DEFAULT_REGION || "us-east-1",
    followRegionRedirects: true,
    credentials,
    defaultsMode: "standard",
    maxAttempts: TRIES,
    // Many servers lack these. The signature covers what is sent, and a blob's digest what is read.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    expectContinueHeader: false,
    requestHandler: {
      connectionTimeout: CONNECT_TIMEOUT_MS,
      socketTimeout: SILENCE_MS,
      throwOnRequestTimeout: true,
      httpAgent: { maxSockets: MAX_SOCKETS },
      httpsAgent: { maxSockets: MAX_SOCKETS },
    },
  });
}

/** Undefined leaves it to the SDK, which looks for a profile and then for the machine's role. */
function credentialsOf(
  env: NodeJS.ProcessEnv,
  endpoint: URL | undefined,
): { accessKeyId: string; secretAccessKey: string; sessionToken?: string } | undefined {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = env;
  if (accessKeyId && secretAccessKey) {
    return { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN || undefined };
  }
  // A machine's AWS role means nothing to another server, and must not be shown to it.
  if (!accessKeyId && !secretAccessKey && (!endpoint || env.AWS_PROFILE)) return undefined;
  throw new SlotpoolError(
    "invalid_config",
    "The S3 store has no key. Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
  );
}
