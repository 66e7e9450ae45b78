import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { damaged, EXCESSIVE_YAML } from "../../../../../test/rewards/bad-text.ts";
import { overrideLayer, textLayer } from "./layers.ts";
import { configText, loadConfig } from "./load.ts";
import { resolveSettings } from "./settings.ts";

const SEEDED = { seed: 5, numRuns: Number(process.env.SLOTPOOL_PROPERTY_RUNS ?? 150) };
const CONFIG = readFileSync(
  new URL("../../../../../configs/eval_farm.yaml", import.meta.url),
  "utf8",
)
  .replace(/(^| +)#.*/gm, "")
  .trim();

test.each(EXCESSIVE_YAML)("a config with %s is refused by its limit", (_what, text, limit) => {
  expect(() => textLayer(text, "a.yaml")).toThrow(limit);
});

test.each([
  ["```yaml\nn_trajs: 1\n```", "line 1, is a Markdown code fence"],
  ["rank: 0\nn_trajs:\u00a01\nworkers: 1", "line 2, has a non-breaking space"],
])("the pasted config %j is refused with its cause", (text, cause) => {
  expect(() => textLayer(text, "a.yaml")).toThrow(cause);
});

test.each([
  ["config", CONFIG, (text) => [textLayer(text, "a.yaml")]],
  [
    "override",
    "terminal_env.model.model_config_dict={top_p:0.9, stop: [a, 'b']}",
    (text) => [textLayer(CONFIG, "a.yaml"), overrideLayer(text)],
  ],
])("a damaged %s is refused, or is saved as what it was read as", (_what, text, layersOf) => {
  resolveSettings(loadConfig(layersOf(text), {}), {});
  const property = fc.property(damaged(text), (changed) => {
    let loaded: ReturnType<typeof loadConfig>;
    try {
      loaded = loadConfig(layersOf(changed), {});
      resolveSettings(loaded, {});
    } catch (error) {
      expect(error).toMatchObject({ code: "invalid_config" });
      return;
    }
    const saved = configText(loaded);
    expect(configText(loadConfig([textLayer(saved, "saved")], {}))).toBe(saved);
  });
  fc.assert(property, SEEDED);
});
