import { invalidConfig } from "./layers.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

const REFERENCE = /(\\?)\$\{([^{}]*)\}/g;
const FROM_ENVIRONMENT = /^\s*oc\.env:\s*([A-Za-z_]\w*)\s*(?:,\s*(.*?)\s*)?$/s;

/** Fills in OmegaConf's `${oc.env:NAME}` and `${oc.env:NAME,default}`; `\${` is a plain `${`. */
export function interpolate(text: string, env: Environment, where: string): string | null {
  let isNull = false;
  const filled = text.replace(REFERENCE, (whole, escaped: string, inner: string) => {
    if (escaped) return whole.slice(1);
    const [, name, fallback] = FROM_ENVIRONMENT.exec(inner) ?? [];
    if (name === undefined) {
      throw invalidConfig(
        `${where} uses an interpolation that is not supported. Write \${oc.env:NAME}, ` +
          `\${oc.env:NAME,default} or the value itself.`,
      );
    }
    const value = env[name];
    if (value !== undefined) return value;
    if (fallback === undefined) {
      throw invalidConfig(`${where} reads the variable ${name}, which is not set. Export it.`);
    }
    isNull = fallback === "null" && whole === text;
    return fallback.replace(/^(["'])(.*)\1$/s, "$2");
  });
  return isNull ? null : filled;
}

/** The name of the variable, if the text is one `${oc.env:…}` and nothing else. */
export function variableOf(text: unknown): string | undefined {
  const inner = /^\$\{([^{}]*)\}$/.exec(String(text))?.[1];
  return FROM_ENVIRONMENT.exec(inner ?? "")?.[1];
}

/** The variables that the text reads. */
export function variablesIn(text: string): string[] {
  return [...text.matchAll(REFERENCE)].flatMap(([reference]) => variableOf(reference) ?? []);
}

/** The text that `interpolate` turns back into this one. */
export function escapeInterpolation(text: string): string {
  return text.replace(/\$\{[^{}]*\}/g, "\\$&");
}
