/** One entry of a 422's `detail`, as pydantic writes it. */
export interface Problem {
  type: string;
  loc: (string | number)[];
  msg: string;
  input: unknown;
}

/** Answered as `{ detail }` with this status. */
export class HttpError extends Error {
  override readonly name = "HttpError";

  constructor(
    readonly status: number,
    readonly detail: string | Problem[],
  ) {
    super(typeof detail === "string" ? detail : "The request is not valid.");
  }
}

export function missing(loc: Problem["loc"], input: unknown = null): Problem {
  return { type: "missing", loc, msg: "Field required", input };
}
