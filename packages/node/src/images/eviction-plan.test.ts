import { expect, test } from "vitest";
import { type Census, type OwnImage, planEviction } from "./eviction-plan.ts";

const GIB = 2 ** 30;
const image = (name: string, usedAtMs: number, layers = [name], isPinned = false) => ({
  ...{ name, usedAtMs, isPinned },
  layers: new Map(layers.map((layer) => [layer, GIB])),
});
const record = (id: string, usedAtMs: number, parents: string[] = []) => ({
  ...{ id, parents, usedAtMs, createdAtMs: usedAtMs },
  ...{ description: "", bytes: GIB, isHeld: false },
});
const plan = (census: Partial<Census>, budgetGib: number, shortfallGib = 0) => {
  const { usedBytes, victims } = planEviction(
    { images: [], foreignLayers: new Set(), cache: [], ownCacheIds: new Set(), ...census },
    { budgetBytes: budgetGib * GIB, shortfallBytes: shortfallGib * GIB },
  );
  return { usedGib: Math.floor(usedBytes / GIB), gone: victims.flatMap(Object.values) };
};

test("a shared layer counts once, and one that somebody else's image has not at all", () => {
  const images = [image("a", 1, ["theirs", "base", "a"]), image("b", 2, ["theirs", "base", "b"])];
  const census = { images, foreignLayers: new Set(["theirs"]) };
  expect(plan(census, 3.5)).toEqual({ usedGib: 3, gone: [] });
  expect(plan(census, 2.5).gone).toEqual(["a"]);
  expect(plan(census, 1.5).gone).toEqual(["a", "b"]);
});

test("a short disk takes the least recently used, within the budget too, but nothing pinned", () => {
  const images = [image("new", 3), image("old", 2), image("pinned", 1, ["pinned"], true)];
  expect(plan({ images }, 100, 1).gone).toEqual(["old"]);
  expect(plan({ images }, 100, 50).gone).toEqual(["old", "new"]);
});

test("cache goes child first, and stays under a record that is somebody else's", () => {
  const cache = [record("parent", 1), record("child", 2, ["parent"])];
  cache.push(record("under", 1), record("theirs", 2, ["under"]));
  const ownCacheIds = new Set(["parent", "child", "under"]);
  expect(plan({ cache, ownCacheIds }, 0)).toEqual({ usedGib: 3, gone: ["child", "parent"] });
});

test("row 12: 5,000 images pass through a budget of 50, and the one in constant use stays", () => {
  let images: OwnImage[] = [];
  let sweeps = 0;
  for (let turn = 0; turn < 5000; turn++) {
    images.push(image(`image-${turn}`, turn, ["base", `own-${turn}`]));
    const all = () => ({ images: [image("favourite", turn, ["base"]), ...images] });
    const { gone } = plan(all(), 50);
    if (gone.length === 0) continue;
    sweeps += 1;
    expect(gone).toEqual(images.slice(0, gone.length).map(({ name }) => name));
    images = images.slice(gone.length);
    expect(plan(all(), 50)).toEqual({ usedGib: 44, gone: [] });
  }
  expect(images.length).toBeLessThan(50);
  expect(sweeps).toBeLessThan(1000);
});
