// `tar --exclude`: a pattern matches any run of whole parts of a path, and `*` matches `/` too.

const TOKEN = /\[[!^]?\]?[^\]]*\]|\\.|./gsu;

/** Null stands for `*`. */
type Token = ((character: string) => boolean) | null;

/** Whether a path, relative to the folder that is packed, is left out. */
export function exclusionOf(patterns: readonly string[]): (name: string) => boolean {
  const compiled = patterns.map((pattern) =>
    (`*/${pattern.replace(/\/+$/, "")}/*`.match(TOKEN) ?? []).map(tokenOf),
  );
  return (name) => compiled.some((tokens) => matches(tokens, [...`/./${name}/`]));
}

function tokenOf(text: string): Token {
  if (text === "*") return null;
  if (text === "?") return () => true;
  const [, negation, members] = /^\[([!^]?)(.+)\]$/su.exec(text) ?? [];
  if (members === undefined) return (character) => character === text.replace(/^\\(?=.)/su, "");
  const ranges = [...members.matchAll(/(.)(?:-(.))?/gsu)];
  return (character) =>
    ranges.some(([, low = "", high = low]) => low <= character && character <= high) !==
    Boolean(negation);
}

/** Returns only to the last `*`. A regular expression would take exponential time on a bad name. */
function matches(tokens: readonly Token[], characters: readonly string[]): boolean {
  let [at, position] = [0, 0];
  let star: { at: number; position: number } | undefined;
  while (position < characters.length) {
    const token = tokens[at];
    if (token === null) {
      star = { at: ++at, position };
    } else if (token?.(characters[position] ?? "")) {
      at++;
      position++;
    } else if (star) {
      at = star.at;
      position = ++star.position;
    } else {
      return false;
    }
  }
  return tokens.slice(at).every((token) => token === null);
}
