import type { Environment } from "./config/interpolate.ts";
import { fileLayer, type Layer, overrideLayer, shippedLayer } from "./config/layers.ts";
import { type LoadedConfig, loadConfig } from "./config/load.ts";
import { resolveSettings, type Settings } from "./config/settings.ts";
import { type Plan, planTasks, remainingWork, type Work } from "./plan.ts";
import { chooseFolder, type FolderChoice, freePath } from "./results/folder-name.ts";
import { rolloutKey } from "./results/output-folder.ts";
import { type Earlier, readEarlier, savedConfigLayer } from "./resume.ts";

export interface EvalRequest {
  config?: string;
  overrides: string[];
  /** Empty for all. */
  tasks: string[];
  resume: string[];
  dryRun: boolean;
  json: boolean;
  skipModelCheck: boolean;
}

export interface Prepared {
  loaded: LoadedConfig;
  settings: Settings;
  /** The tasks that the eval is limited to. */
  only: string[] | undefined;
  plan: Plan;
  earlier: Earlier;
  work: Work[];
  folder: FolderChoice;
  warnings: string[];
}

/** Everything that can be settled, or refused, by reading local files. It changes nothing. */
export async function prepare(request: EvalRequest, env: Environment): Promise<Prepared> {
  const layers = [await baseLayer(request), ...request.overrides.map(overrideLayer)];
  const loaded = loadConfig(layers, env);
  const { config } = loaded;
  const settings = resolveSettings(loaded, env);
  const folder = chooseFolder(config, request.resume[0]);
  freePath(folder);

  const earlier = await readEarlier(request.resume, config, env);
  const only = request.tasks.length > 0 ? request.tasks : earlier.tasks;
  const plan = await planTasks(config, settings, only);
  const work = remainingWork(plan.tasks, config.n_trajs, (taskName, trajIndex) =>
    earlier.kept.has(rolloutKey(taskName, trajIndex)),
  );
  return {
    loaded,
    settings: { ...settings, secrets: plan.secrets },
    only,
    plan,
    earlier,
    work,
    folder,
    warnings: [
      ...settings.warnings,
      ...namingWarnings(request),
      ...earlier.warnings,
      ...plan.warnings,
    ],
  };
}

async function baseLayer({ config, resume: [resumed] }: EvalRequest): Promise<Layer> {
  if (config !== undefined) return fileLayer(config);
  return resumed === undefined ? shippedLayer("eval_default") : savedConfigLayer(resumed);
}

function namingWarnings({ resume, overrides }: EvalRequest): string[] {
  if (resume.length === 0) return [];
  return overrides
    .flatMap((override) => /^\+*(output_dir|trial_name)=/.exec(override)?.[1] ?? [])
    .map((key) => `${key} has no effect: a resume writes beside the first folder that it resumes.`);
}
