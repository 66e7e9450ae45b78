import { parse } from "node:path";
import { z } from "zod";
import { check, NonEmptyText, parseYaml, unknownKeys } from "../config-file.ts";
import { instructionFrom } from "../instruction.ts";
import { invalid } from "../refusals.ts";
import type { Draft } from "../task-source.ts";

const DEFAULT_IMAGE = "debian:bookworm-slim";
const SOLUTION_ENTRY = "solve.sh";

const ShortForm = z.object({
  name: z.string().trim().optional(),
  description: NonEmptyText,
  image: z.string().trim().regex(/^\S*$/, "must be an image's name").optional(),
  setup: z.string().optional(),
  run_tests: NonEmptyText,
  expected_output: z.string(),
  solution: z.string().optional(),
});

export function readShortForm(text: string, path: string): Draft {
  const data = parseYaml(text, path, { strict: true });
  const keys = Object.keys(ShortForm.shape);
  const [unknown] = unknownKeys(data, keys);
  if (unknown) throw invalid(path, `${unknown} The keys are ${keys.join(", ")}.`);
  const { name, description, image, setup, run_tests, expected_output, solution } = check(
    ShortForm,
    data,
    path,
  );
  return {
    name: name || parse(path).name,
    format: "short",
    instruction: instructionFrom(description, path),
    image: { kind: "pull", reference: image || DEFAULT_IMAGE },
    resources: {},
    sandbox: {},
    setup: setup?.trim() ? { script: setup } : {},
    timeLimits: {},
    verifier: { kind: "expected-output", command: run_tests, expected: expected_output },
    solution: solution?.trim()
      ? {
          files: () => [{ type: "script", name: SOLUTION_ENTRY, text: solution }],
          entry: SOLUTION_ENTRY,
          env: {},
        }
      : null,
    warnings: [],
  };
}
