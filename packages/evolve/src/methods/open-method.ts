import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf } from "@slotpool/protocol";
import type { z } from "zod";
import type { Experiment } from "../experiment/experiment.ts";
import { check, type Fields, invalid } from "../experiment/input.ts";
import { AceOptions, ace } from "./ace.ts";
import { AheOptions, ahe } from "./ahe.ts";
import type { Method } from "./method.ts";
import { programMethod } from "./program.ts";
import { TfGrpoOptions, tfGrpo } from "./tf-grpo.ts";

export interface OpenedMethod {
  method: Method;
  warnings: string[];
}

const STATIC: Method = {
  update: ({ trajectories }) => ({
    status: "static",
    metrics: { num_trajectories: trajectories.length },
  }),
};

/** These choose the update model, for any method. */
const MODEL_KEYS = ["model", "update_model_ref"];

/** Checks the method's options, and loads its code. It calls nothing yet. A program is told `models`. */
export async function openMethod(
  { method: choice, config, file }: Experiment,
  models: Fields = {},
): Promise<OpenedMethod> {
  const { baseline } = config;
  function builtIn<T extends z.ZodObject>(
    schema: T,
    make: (options: z.output<T>) => Method,
  ): OpenedMethod {
    const unused = Object.keys(baseline.config).filter(
      (key) => !(key in schema.shape) && !MODEL_KEYS.includes(key),
    );
    return {
      method: make(check(schema, baseline.config, `baseline.config in ${file}`)),
      warnings:
        unused.length > 0
          ? [`slotpool's ${choice.kind} does not read ${unused.join(", ")} in baseline.config.`]
          : [],
    };
  }
  switch (choice.kind) {
    case "static":
      return { method: STATIC, warnings: [] };
    case "ace":
      return builtIn(AceOptions, ace);
    case "tf-grpo":
      return builtIn(TfGrpoOptions, tfGrpo);
    case "ahe":
      return builtIn(AheOptions, ahe);
    case "module":
      return { method: await importMethod(choice.path), warnings: [] };
    case "program": {
      const { timeout_sec: timeoutSec } = baseline;
      return {
        method: programMethod({
          command: choice.command,
          folder: dirname(file),
          timeoutSec,
          models,
        }),
        warnings: [],
      };
    }
  }
}

async function importMethod(path: string): Promise<Method> {
  if (!existsSync(path))
    throw invalid(`baseline.module is ${path}, which does not exist. Check that path.`);
  const { createJiti } = await import("jiti");
  const loader = createJiti(path, { fsCache: false, moduleCache: false });
  const method = await loader
    .import<Partial<Method> | undefined>(path, { default: true })
    .catch((error: unknown) => {
      throw invalid(`Cannot load the method ${path}: ${messageOf(error)}`);
    });
  if (typeof method?.update === "function") return method as Method;
  throw invalid(
    `${path} is not a method. Export a function named update, or an object that has one.`,
  );
}
