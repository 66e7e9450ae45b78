// JSON as Python reads and prints it. SEAGym's ids and seeds are hashes of such text, in which
// 1 and 1.0 differ.
import { createHash } from "node:crypto";

/** An int is a `bigint`, and a float a `number`. */
export type PyValue = null | boolean | bigint | number | string | PyValue[] | PyObject;
export type PyObject = { [key: string]: PyValue };

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const INT_TAG = "\0int";

/** `text` must be valid JSON. */
export function parsePython(text: string): PyValue {
  const tagged = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) ? JSON.stringify({ [INT_TAG]: token }) : token,
  );
  return JSON.parse(tagged, (_key, value) =>
    value?.[INT_TAG] === undefined ? value : BigInt(value[INT_TAG]),
  );
}

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Python orders text by code point, as UTF-8's bytes are ordered. JavaScript does not. */
export const byCodePoint = (a: string, b: string): number =>
  Buffer.compare(Buffer.from(a), Buffer.from(b));

export function floatText(value: number): string {
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  if (Object.is(value, -0)) return "-0.0";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) {
    return value.toExponential().replace(/e([+-])(\d)$/, "e$10$2");
  }
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

const hex = (code: number, digits: number): string => code.toString(16).padStart(digits, "0");

/** `json.dumps(value, sort_keys=True, separators=(",", ":"))`. */
export function dumps(value: PyValue): string {
  if (typeof value === "number") return floatText(value);
  if (typeof value === "string") {
    return JSON.stringify(value).replace(/[^ -~]/g, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`);
  }
  if (Array.isArray(value)) return `[${value.map(dumps).join(",")}]`;
  if (!isObject(value)) return String(value);
  const entries = Object.entries(value).sort(([a], [b]) => byCodePoint(a, b));
  return `{${entries.map(([key, item]) => `${dumps(key)}:${dumps(item)}`).join(",")}}`;
}

export const sha256 = (data: string | Uint8Array): string =>
  createHash("sha256").update(data).digest("hex");

export const stableHash = (value: PyValue): string => sha256(dumps(value)).slice(0, 16);

export type PyScalar = Exclude<PyValue, object>;

/** `repr(tuple(values))`. */
export function tupleRepr(values: readonly PyScalar[]): string {
  return `(${values.map(repr).join(", ")}${values.length === 1 ? "," : ""})`;
}

const NAMED_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function repr(value: PyScalar): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "number") return floatText(value);
  if (typeof value === "bigint") return String(value);
  const quote = value.includes("'") && !value.includes('"') ? '"' : "'";
  const escaped = value.replace(/[\\'\p{C}\p{Z}]/gu, (character) => {
    if (character === "\\" || character === quote) return `\\${character}`;
    if (character === " " || character === "'") return character;
    const code = character.codePointAt(0) ?? 0;
    if (code < 0x100) return NAMED_ESCAPES[character] ?? `\\x${hex(code, 2)}`;
    return code < 0x10000 ? `\\u${hex(code, 4)}` : `\\U${hex(code, 8)}`;
  });
  return quote + escaped + quote;
}
