import { API_KEY_HEADER, keyToSend } from "@slotpool/protocol";
import { Client, type Dispatcher } from "undici";
import { API_KEY } from "../lib/daemons.ts";

const KEY = { [API_KEY_HEADER]: keyToSend(API_KEY) };
const JSON_HEADERS = { ...KEY, "content-type": "application/json" };

/**
 * One kept connection, with one call at a time. It checks no schema and repeats nothing, so that
 * thousands of callers leave the cores to what is measured.
 */
export class Connection {
  private readonly client: Client;

  constructor(url: string) {
    this.client = new Client(url, { headersTimeout: 0, bodyTimeout: 0 });
  }

  /** Rejects unless the reply is a success. */
  call<Reply>(method: Dispatcher.HttpMethod, path: string, json?: unknown): Promise<Reply> {
    const request = {
      method,
      path,
      body: JSON.stringify(json),
      headers: json ? JSON_HEADERS : KEY,
    };
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      let status = 0;
      this.client.dispatch(request, {
        onRequestStart: () => {},
        onResponseStart: (_controller, statusCode) => {
          status = statusCode;
        },
        onResponseData: (_controller, chunk) => void chunks.push(chunk),
        onResponseEnd: () => {
          const text = Buffer.concat(chunks).toString();
          if (status < 300) resolve(text && JSON.parse(text));
          else reject(new Error(`${method} ${path} answered ${status}: ${text}`));
        },
        onResponseError: (_controller, error) => reject(error),
      });
    });
  }
}
