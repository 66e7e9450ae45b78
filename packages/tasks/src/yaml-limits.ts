// Bounds on YAML from strangers, far above what a task or a config needs.
import {
  type Document,
  isAlias,
  isCollection,
  isNode,
  isPair,
  isScalar,
  Lexer,
  Parser,
} from "yaml";

export const MAX_NESTING = 64;
const MAX_TOKENS = 100_000;
const MAX_ALIASES = 1000;
/** With every alias written out. */
const MAX_VALUES = 100_000;
const MAX_CHARACTERS = 32 * 1024 * 1024;

const TOO_DEEP = `is nested over the limit of ${MAX_NESTING} levels`;

interface Extent {
  values: number;
  characters: number;
  depth: number;
}

/** Why the text must not be parsed, if it must not. Completes "The file". */
export function excessOfText(text: string): string | undefined {
  const parser = new Parser();
  let tokens = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if (++tokens > MAX_TOKENS) return `is over the limit of ${MAX_TOKENS} YAML tokens`;
    Array.from(parser.next(lexeme));
    // The stack also holds the document and a scalar.
    if (parser.stack.length > MAX_NESTING + 2) return TOO_DEEP;
  }
  return undefined;
}

/** Why the document's aliases must not be followed, if they must not. Completes "The file". */
export function excessOfAliases(document: Document): string | undefined {
  const anchors = new Map<string, Extent>();
  let aliases = 0;

  function measure(node: unknown): Extent {
    if (isAlias(node)) {
      aliases++;
      return anchors.get(node.source) ?? { values: 1, characters: 0, depth: 0 };
    }
    const anchor = isNode(node) ? node.anchor : undefined;
    // An alias inside its own anchor has no end.
    if (anchor) anchors.set(anchor, { values: 1, characters: 0, depth: Number.POSITIVE_INFINITY });
    const extent = {
      values: 1,
      characters: isScalar(node) ? (node.source?.length ?? 0) : 0,
      depth: 0,
    };
    const items: unknown[] = isCollection(node) ? node.items : [];
    for (const child of items.flatMap((item) => (isPair(item) ? [item.key, item.value] : [item]))) {
      const { values, characters, depth } = measure(child);
      extent.values += values;
      extent.characters += characters;
      extent.depth = Math.max(extent.depth, depth + 1);
    }
    if (anchor) anchors.set(anchor, extent);
    return extent;
  }

  const { values, characters, depth } = measure(document.contents);
  if (aliases > MAX_ALIASES) return `has over the limit of ${MAX_ALIASES} aliases`;
  if (depth > MAX_NESTING) return TOO_DEEP;
  if (values <= MAX_VALUES && characters <= MAX_CHARACTERS) return undefined;
  return `has aliases that expand past the limit of ${MAX_VALUES} values or 32 MiB`;
}
