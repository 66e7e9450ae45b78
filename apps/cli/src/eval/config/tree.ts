/** A config as YAML gives it: maps within maps. These helpers never change their arguments. */
export type Tree = Record<string, unknown>;
export type Path = readonly string[];

export function isTree(value: unknown): value is Tree {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function valueAt(tree: unknown, path: Path): unknown {
  return path.reduce(
    (value, key) => (isTree(value) && Object.hasOwn(value, key) ? value[key] : undefined),
    tree,
  );
}

/** The tree that holds `value` at `path`, and nothing else. */
export function nest(path: Path, value: unknown): Tree {
  return path.reduceRight((inner, key) => ({ [key]: inner }), value) as Tree;
}

/** Maps merge key by key; anything else in `over`, a list included, replaces what is under it. */
export function merge(under: Tree, over: Tree): Tree {
  const merged = Object.entries(over).map(([key, value]) => {
    const old = valueAt(under, [key]);
    return [key, isTree(old) && isTree(value) ? merge(old, value) : value];
  });
  return { ...under, ...Object.fromEntries(merged) };
}

export function without(tree: Tree, [first, ...rest]: Path): Tree {
  return Object.fromEntries(
    Object.entries(tree).flatMap(([key, value]) => {
      if (key !== first) return [[key, value]];
      if (rest.length === 0) return [];
      return [[key, isTree(value) ? without(value, rest) : value]];
    }),
  );
}

/** Replaces each value that is neither a map nor a list. An item has the path of its list. */
export function mapLeaves(tree: Tree, replace: (leaf: unknown, path: Path) => unknown): Tree {
  const visit = (value: unknown, path: Path): unknown => {
    if (Array.isArray(value)) return value.map((item) => visit(item, path));
    if (!isTree(value)) return replace(value, path);
    return Object.fromEntries(
      Object.entries(value).map(([key, inner]) => [key, visit(inner, [...path, key])]),
    );
  };
  return visit(tree, []) as Tree;
}

/** The path of every key at every depth, parents first. */
export function pathsOf(tree: Tree, prefix: Path = []): Path[] {
  return Object.entries(tree).flatMap(([key, value]) => {
    const path = [...prefix, key];
    return [path, ...(isTree(value) ? pathsOf(value, path) : [])];
  });
}
