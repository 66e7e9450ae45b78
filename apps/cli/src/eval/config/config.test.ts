// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are OmegaConf's interpolations
import { DEVELOPMENT_KEY, RolloutConfig } from "@slotpool/protocol";
import { describe, expect, test } from "vitest";
import type { Environment } from "./interpolate.ts";
import { fileLayer, type Layer, overrideLayer, shippedLayer, textLayer } from "./layers.ts";
import { configText, loadConfig, unsavedKeys } from "./load.ts";
import { resolveSettings } from "./settings.ts";
import { valueAt } from "./tree.ts";

const MODEL = "terminal_env.model";
const AGENT = "terminal_env.agent";
const RUNTIME = "terminal_env.runtime";
const TIMEOUTS = "terminal_env.env.task_timeouts";
const SECRET = "sk-0123456789abcdef";

function load(
  overrides: string[],
  env: Environment = {},
  base: Layer = shippedLayer("eval_default"),
) {
  const loaded = loadConfig([base, ...overrides.map(overrideLayer)], env);
  return { ...loaded, settings: resolveSettings(loaded, env) };
}
const loadText = (text: string, overrides: string[] = [], env: Environment = {}) =>
  load(overrides, env, textLayer(text, "my.yaml"));

/** Every key that SETA has. */
const FULL = `
terminal_env:
  model:
    model_platform: modelscope
    model_type: Qwen/Qwen3-32B
    api_key: \${oc.env:THE_KEY}
    url: http://127.0.0.1:1/v1
    tito_enabled: true
    tito_validate: false
    model_config_dict:
      max_tokens: 512
      n: 1
      extra_body: { enable_thinking: no, min_p: 1e-2 }
  agent:
    agent: tito_train_agent
    prompt: sys_prompt_default
    max_total_tokens: 9_000
    max_completion_tokens: 512
    max_iteration: 7
    tool_names: [shell_exec, read_note]
    thinking: False
    max_parallel_tool_calls: 2
    parallel_internal_tools: true
  runtime:
    env_type: remote_docker
    toolkit: tmux
    trial_root: ""
    scheduler_url: http://127.0.0.1:2
    node_api_key: the-pool-key
    override_cpus: 2
    override_memory_mb: 512
    override_storage_mb: null
  env:
    reward_fn: binary
    task_timeouts:
      _reset_env: 10.0
      _reset_agent: 120.0
      agent_astep: 20.5
      _evaluate_completion_sync: 30
      _cleanup: null
n_trajs: 2
workers: 5
seed: 42
dataset: tasks
output_dir: out
experiment_name: 1.10
trial_name: 007
rank: 1
world_size: 2
`;

describe("a config with every key of SETA's", () => {
  const env = { THE_KEY: SECRET };

  test("gives each key an effect, or a warning by name", () => {
    const { config, settings } = loadText(FULL, [], env);
    expect(config).toMatchObject({ n_trajs: 2, workers: 5, rank: 1, world_size: 2 });
    expect(config).toMatchObject({ experiment_name: "1.10", trial_name: "007" });
    expect(settings).toMatchObject({
      secrets: { modelApiKey: SECRET },
      resources: { cpus: 2, memoryMiB: 512 },
      scheduler: { url: "http://127.0.0.1:2", apiKey: "the-pool-key" },
    });
    expect(settings.rollout).toEqual({
      agent: {
        kind: "tool-loop",
        model: {
          dialect: "openai",
          url: "http://127.0.0.1:1/v1",
          name: "Qwen/Qwen3-32B",
          parameters: { max_tokens: 512, n: 1, enable_thinking: false, min_p: 0.01 },
          requestTimeoutMs: 600_000,
          maxRetries: 6,
        },
        prompt: "sys_prompt_default",
        maxTotalTokens: 9000,
        maxCompletionTokens: 512,
        maxTurns: 7,
        tools: ["shell_exec", "read_note"],
        thinking: false,
        maxParallelToolCalls: 2,
        concurrentTools: true,
        verbatimHistory: true,
      },
      rewardFunction: "binary",
      grading: "shared",
      timeLimits: { setupMs: 10_000, agentMs: 20_500, verifierMs: 30_000 },
      maxAttempts: 3,
    });
    const warned = settings.warnings.flatMap((line) =>
      line.split(/ ha(?:s|ve) no/)[0]?.split(", "),
    );
    expect(warned).toEqual([
      "seed",
      `${RUNTIME}.toolkit`,
      `${RUNTIME}.trial_root`,
      `${RUNTIME}.override_storage_mb`,
      `${TIMEOUTS}._reset_agent`,
      `${TIMEOUTS}._cleanup`,
      `${MODEL}.tito_enabled`,
      `${MODEL}.tito_validate`,
    ]);
  });

  test("reads the same with a BOM and CRLF", () => {
    const windows = `\uFEFF${FULL.trimStart().replaceAll("\n", "\r\n")}`;
    expect(loadText(windows, [], env).config).toEqual(loadText(FULL, [], env).config);
  });

  test("is saved without its keys, and loads again with no warning", () => {
    const first = loadText(FULL, [`${MODEL}.model_config_dict.stop=["yes", '\\\${x}']`], env);
    const saved = configText(first);
    expect(saved).not.toMatch(/sk-0123|the-pool-key/);
    expect(unsavedKeys(first)).toEqual([`${RUNTIME}.node_api_key`]);

    const again = loadText(saved, [], { ...env, SLOTPOOL_API_KEY: "the-pool-key" });
    expect(again.settings).toEqual({ ...first.settings, warnings: [] });
    expect(again.config.trial_name).toBe("007");
  });
});

test.each(["eval_default", "eval_remote", "eval_farm"])(
  "%s is found by name, raises no warning and sets no time limit",
  async (name) => {
    const { config, settings } = load([], {}, await fileLayer(`configs/${name}.yaml`));
    expect(settings.warnings).toEqual([]);
    expect(settings.rollout.timeLimits).toEqual({});
    expect(RolloutConfig.parse(settings.rollout)).toEqual(settings.rollout);
    expect(config.workers).toBe(name === "eval_farm" ? null : 3);
    expect(load([], {}, await fileLayer(name)).config).toEqual(config);
    expect(load([], {}, await fileLayer(`${name}.yaml`)).config).toEqual(config);
  },
);

test.each<[string[], string, unknown]>([
  [["n_trajs=2"], "n_trajs", 2],
  [["+n_trajs=2", "++n_trajs=3"], "n_trajs", 3],
  [["~n_trajs"], "n_trajs", 1],
  [["workers=null"], "workers", null],
  [["workers=${oc.env:N}"], "workers", 6],
  [["workers=${oc.env:UNSET,9}"], "workers", 9],
  [["trial_name=007"], "trial_name", "007"],
  [["trial_name=1e3"], "trial_name", "1e3"],
  [["trial_name=true"], "trial_name", "true"],
  [["trial_name='a b'"], "trial_name", "a b"],
  [["trial_name=lr=0.1: #2"], "trial_name", "lr=0.1: #2"],
  [["trial_name=x", "trial_name="], "trial_name", ""],
  [["trial_name=r${oc.env:N}-${oc.env:UNSET, 'a b'}"], "trial_name", "r6-a b"],
  [["trial_name=${oc.env:UNSET,null}"], "trial_name", ""],
  [["dataset=."], "dataset", "."],
  [[`${MODEL}.model_type=3.10`], `${MODEL}.model_type`, "3.10"],
  [[`${MODEL}.model_type=qwen3:8b`], `${MODEL}.model_type`, "qwen3:8b"],
  [[`${MODEL}={model_type: 007}`], `${MODEL}.model_type`, "007"],
  [[`${AGENT}.thinking=false`], `${AGENT}.thinking`, false],
  [
    [`${AGENT}.tool_names=[shell_exec,list_note]`],
    `${AGENT}.tool_names`,
    ["shell_exec", "list_note"],
  ],
  [
    [`${MODEL}.model_config_dict.top_p=0.9`, `${MODEL}.model_config_dict={seed:1,stop:"a,b:c"}`],
    `${MODEL}.model_config_dict`,
    { top_p: 0.9, seed: 1, stop: "a,b:c" },
  ],
  [[`${MODEL}=null`, `${AGENT}.agent=noop`], MODEL, null],
  [[`${MODEL}.api_key=\${oc.env:UNSET}`, `${AGENT}.agent=oracle`], MODEL, null],
])("the overrides %j set %s", (overrides, key, expected) => {
  expect(valueAt(load(overrides, { N: "6" }).config, key.split("."))).toEqual(expected);
});

test.each<[string[], string]>([
  [["n_traj=2"], "Unknown key n_traj in the override n_traj. Did you mean n_trajs?"],
  [["model_type=x"], `Did you mean ${MODEL}.model_type?`],
  [["terminal_env.modle.url=x"], `Did you mean ${MODEL}?`],
  [["~n_traj"], "Did you mean n_trajs?"],
  [["__proto__.x=1"], "Unknown key __proto__"],
  [["n_trajs"], '"n_trajs" is not an override'],
  [["n_trajs=0"], "the override n_trajs: it must be a whole number from 1"],
  [["n_trajs=many"], "it must be a whole number"],
  [["rank=1"], "must be below world_size (1)"],
  [["terminal_env=3"], "it must be a map of keys"],
  [[`${AGENT}.tool_names=[shell]`], "must be one of shell_exec,"],
  [[`${AGENT}.tool_names=[a`], "is not valid YAML"],
  [[`${AGENT}.thinking=maybe`], "must be true or false"],
  [[`${AGENT}.max_total_tokens=4096`], "must be above max_completion_tokens"],
  [[`${RUNTIME}.env_type=daytona`], "daytona is not supported"],
  [[`${TIMEOUTS}.agent_astep=-1`], "must be a number of seconds"],
  [[`${MODEL}=null`], "The agent train_agent needs a model"],
  [[`${MODEL}.model_type=`], "No model is named"],
  [[`${MODEL}.url=localhost:30000`], "must be a URL that starts http://"],
  [[`${MODEL}.model_platform=bedrock`], '"bedrock"'],
  [[`${MODEL}.model_platform=azure`], "or AZURE_OPENAI_BASE_URL"],
  [[`${MODEL}.api_key=\${oc.env:UNSET}`], "reads the variable UNSET, which is not set"],
  [[`${MODEL}.url=http://127.0.0.1:1/\${oc.env:GW_TOKEN}/v1`], "GW_TOKEN, which is named like"],
  [["trial_name=${now:%H}"], "interpolation that is not supported"],
])("the overrides %j are refused", (overrides, message) => {
  expect(() => load(overrides)).toThrow(message);
});

test.each([
  [
    "terminal_env:\n  agent:\n    max_iterations: 3",
    `in my.yaml. Did you mean ${AGENT}.max_iteration?`,
  ],
  ["terminal_env.agent.agent: noop", "has dots in its name"],
  ["n_trajs: 1\nn_trajs: 2", "my.yaml, line 2, is not valid YAML"],
  ["n_trajs: 1.5", "Cannot use n_trajs in my.yaml"],
  ["", "my.yaml holds no config"],
  ["n\0_\0", "Save it as UTF-8"],
])("the file %j is refused", (text, message) => {
  expect(() => loadText(text)).toThrow(message);
});

test.each<[string[], string]>([
  [["hydra.run.dir=${now:%H}", "defaults=[_self_]"], "defaults, hydra have no effect"],
  [[`${RUNTIME}.env_type=farm`, "workers=2"], "workers has no effect"],
  [[`${RUNTIME}.scheduler_url=http://127.0.0.1:1`], `${RUNTIME}.scheduler_url has no effect`],
  [[`${AGENT}.agent=noop`, `${AGENT}.max_iteration=2`], `${AGENT}.max_iteration has no effect`],
  [[`${TIMEOUTS}.agent_astep=null`], "null leaves it to the task"],
  [[`${MODEL}.model_config_dict.timeout=5`], "request_timeout_sec"],
  [[`${MODEL}.model_platform=groq`, `${MODEL}.url=http://127.0.0.1:1`], "OpenAI-compatible"],
])("the overrides %j raise one warning", (overrides, warning) => {
  expect(load(overrides).settings.warnings).toEqual([expect.stringContaining(warning)]);
});

test("what a shipped config says about the model raises no warning with oracle", () => {
  expect(load([`${AGENT}.agent=oracle`]).settings.warnings).toEqual([]);
});

test.each<[string, Environment, object, string | undefined]>([
  ["sglang", { OPENAI_API_KEY: "k" }, { url: "http://localhost:30000/v1" }, undefined],
  ["vLLM", { VLLM_API_KEY: "k" }, { url: "http://localhost:8000/v1" }, "k"],
  ["llama.cpp", { SLOTPOOL_MODEL_API_KEY: "k" }, { url: "http://localhost:8080/v1" }, "k"],
  ["openai", { OPENAI_API_KEY: "k" }, { url: "https://api.openai.com/v1" }, "k"],
  ["moonshot", { MOONSHOT_API_KEY: "k" }, { url: "https://api.moonshot.ai/v1" }, "k"],
  ["modelscope", { MODELSCOPE_SDK_TOKEN: "k" }, { dialect: "openai" }, "k"],
  [
    "openai_compatible_model",
    { OPENAI_COMPATIBILITY_API_BASE_URL: "http://127.0.0.1:1" },
    { url: "http://127.0.0.1:1" },
    undefined,
  ],
  [
    "azure",
    {
      AZURE_OPENAI_API_KEY: "k",
      AZURE_OPENAI_BASE_URL: "http://127.0.0.1:1",
      AZURE_API_VERSION: "v",
    },
    { dialect: "azure", url: "http://127.0.0.1:1", apiVersion: "v" },
    "k",
  ],
])("the platform %s has its usual address and key", (platform, env, model, key) => {
  const { settings } = load([`${MODEL}.model_platform=${platform}`], env);
  expect(settings.rollout.agent).toMatchObject({ model });
  expect(settings.secrets.modelApiKey).toBe(key);
  expect(settings.warnings).toEqual([]);
});

describe("keys", () => {
  test("the pool's comes from the environment unless it is written", () => {
    const keyOf = (overrides: string[], env: Environment) =>
      load([`${RUNTIME}.env_type=farm`, ...overrides], env).settings.scheduler.apiKey;
    expect(keyOf([], {})).toBe(DEVELOPMENT_KEY);
    expect(keyOf([], { SLOTPOOL_API_KEY: "a" })).toBe("a");
    expect(keyOf([`${RUNTIME}.node_api_key=b`], { SLOTPOOL_API_KEY: "a" })).toBe("b");
  });

  test.each([
    `${MODEL}.api_key=${SECRET}`,
    `${MODEL}.api_key=\${oc.env:UNSET,${SECRET}}`,
    `${MODEL}.model_config_dict.extra_headers.X-Auth=${SECRET}`,
    `${MODEL}.model_config_dict={extra_body: {api_key: ${SECRET}}}`,
  ])("%s reaches neither the saved config nor the rollout's", (override) => {
    const loaded = load([override]);
    const { rollout, warnings } = loaded.settings;
    expect(JSON.stringify([configText(loaded), rollout, warnings])).not.toContain(SECRET);
  });

  test.each([
    `${MODEL}.url=http://me:${SECRET}@127.0.0.1:1/v1`,
    `${MODEL}.url=http://127.0.0.1:1/v1?api-key=${SECRET}`,
    `${MODEL}.api_kye=${SECRET}`,
    `${MODEL}.api_key="${SECRET}`,
    `${MODEL}.api_key =${SECRET}`,
  ])("%s is refused without being quoted", (override) => {
    expect(() => load([override])).toThrow(
      expect.objectContaining({
        code: "invalid_config",
        message: expect.not.stringContaining(SECRET),
      }),
    );
  });

  test("only the listed variables are read", () => {
    const { settings } = load(["terminal_env.env.allowed_variables=[A,B]"], { A: "1", C: "3" });
    expect(settings.secrets.variables).toEqual({ A: "1" });
  });
});
