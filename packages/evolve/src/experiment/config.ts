// SEAGym's experiment config. As there, a key that is not read is let through, but for those of
// `schedule` and `runtime_scheduling`.
import { z } from "zod";
import { atLeast, Fields, Name, numeric, section } from "./input.ts";

const Flag = z.boolean("it must be true or false");
const Whole = numeric(z.int("it must be a whole number, of at most 15 digits"));
const Amount = numeric(z.number("it must be a number"));
/** Null is all, and 0 none. */
const Size = atLeast(0).nullish();
const Names = z.array(z.string(), "it must be a list").nullish();
const Path = z.string("it must be a path").min(1, "it must be a path");
const Optional = z
  .string()
  .nullish()
  .transform((text) => text || undefined);

export const SPLITS = ["train", "val", "test"] as const;
const SplitName = z.enum(SPLITS);

const Model = z.object({
  model: Optional,
  provider: Optional,
  api_base: Optional,
  api_key_env: Optional,
  api_key: z
    .null(
      "the config is copied into the run. Put the key in a variable, and name that in api_key_env",
    )
    .optional(),
  usd_per_million_tokens: z
    .strictObject({ input: Amount, output: Amount, cached: Amount.optional() })
    .optional(),
});
export type ModelEntry = z.infer<typeof Model>;

const Component = z.object({
  class_path: Optional,
  name: Optional,
  id: Optional,
  config: section(Fields),
  models: section(z.record(z.string(), Model)),
});
export type Component = z.infer<typeof Component>;

const Texts = section(z.record(z.string(), z.coerce.string()));

export const ExperimentConfig = z.object(
  {
    experiment_id: Name.default("default"),
    seed: Whole.default(0),
    task_dataset: section(z.object({ path: Path })),
    split_manifest: section(z.object({ path: Path })),
    schedule: section(
      z.strictObject({
        train_size: Size,
        val_size: Size,
        test_size: Size,
        batch_size: atLeast(1).default(10),
        num_epochs: atLeast(1).default(1),
        num_updates_per_batch: atLeast(1).default(1),
      }),
    ),
    dataloader: section(
      z.object({
        seed: Whole.nullish(),
        shuffle_train: Flag.default(true),
        drop_last: Flag.default(false),
        batching_strategy: z.enum(["shuffle", "stratified"]).default("shuffle"),
        stratify_by: Names,
        batch_plan_path: Optional,
      }),
    ),
    evaluation_strategy: section(
      z.object({
        update_validation: section(
          z.object({
            enabled: Flag.default(true),
            source_split: SplitName.default("val"),
            val_size: Size,
            allow_empty: Flag.default(false),
          }),
        ),
        replay: section(
          z.object({
            enabled: Flag.default(false),
            frequency: atLeast(0).default(0),
            source: z.enum(["seen_train_tasks", ...SPLITS]).default("seen_train_tasks"),
            replay_size: Size,
          }),
        ),
        final_test_views: z
          .array(
            z.object({
              name: Name,
              source_split: SplitName.default("test"),
              filter: section(Fields),
              test_size: Size,
            }),
          )
          .default([]),
        negative_transfer_probe: section(
          z.object({
            enabled: Flag.default(false),
            source_split: SplitName.default("test"),
            filter: section(Fields),
            probe_size: Size,
          }),
        ),
      }),
    ),
    metrics: section(
      z.object({
        primary: Names,
        cost: Names.default(["tokens"]),
        registry: z
          .array(z.object({ name: Optional, type: Optional, import_path: Optional }))
          .default([]),
        update_assessment: section(
          z.object({
            min_improvement: Amount.default(0.02),
            harm_tolerance: Amount.default(0.02),
            threshold_ref: z.unknown().default(null),
          }),
        ),
      }),
    ),
    backend: section(
      z.object({
        name: Name.default("deterministic"),
        env: Name.default("docker"),
        n_concurrent: atLeast(1).optional(),
        environment_import_path: Optional,
        environment_kwargs: section(Fields),
        extra_args: z.array(z.unknown()).nullish(),
        container_env: Texts,
        agent_env: Texts,
        verifier_env: Texts,
        agent_override_timeout_sec: atLeast(1).nullish(),
        verifier_override_timeout_sec: atLeast(1).nullish(),
      }),
    ),
    baseline: section(
      Component.extend({
        state: section(z.object({ local_dir: Optional })),
        module: Optional,
        command: z.array(z.string(), "it must list a program and its arguments").min(1).optional(),
        timeout_sec: atLeast(1).default(3600),
      }),
    ),
    rollout_agent: section(Component),
    runtime_scheduling: section(
      z.strictObject({
        enabled: Flag.default(false),
        apply_to: z.array(z.string()).default(["train"]),
        policy: z.enum(["fixed", "random", "lpt"]).default("fixed"),
        estimator: section(
          z.object({
            kind: z.literal("ema").optional(),
            k: numeric(z.number().positive()).default(5),
            cold_start: z.literal("none").optional(),
          }),
        ),
        runtime_field: z.literal("runtime_seconds").optional(),
        random_seed: Whole.optional(),
        diagnostics: z.unknown().optional(),
      }),
    ),
    /** Ours: the section of an eval's config, which the CLI reads. */
    terminal_env: section(Fields),
  },
  "it must be a JSON object",
);
export type ExperimentConfig = z.infer<typeof ExperimentConfig>;
