import { join } from "node:path";
import { findCheckpoint } from "@slotpool/evolve";
import { expect, test } from "vitest";
import { slotpool } from "../support/cli.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import type { Reply, ScriptedRequest } from "../support/scripted-model.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { classPath, contentOf, records } from "./support.ts";
import { finish, IDS, script, setUp, shell, textOf } from "./word-game.ts";

const TRAINING_ALONE = { evaluation_strategy: { update_validation: { enabled: false } } };

test("the backend's variables reach each of a task's tries, and their values are not stored", async () => {
  const sections = {
    ...TRAINING_ALONE,
    baseline: classPath("Static"),
    backend: {
      name: "harbor",
      n_concurrent: 1,
      container_env: { FIRST: "sword" },
      agent_env: { KEY: "fish-$HIDDEN", PROXY: "$UNSET" },
    },
  };
  const answer = ({ turn }: ScriptedRequest): Reply =>
    turn === 0
      ? shell(
          "echo $KEY; [ $(echo $KEY | wc -c) = 21 ] && echo $FIRST$(echo $KEY | cut -c1-4) > /answer",
        )
      : { content: "Done." };
  const { runDir, args } = await setUp("docker", sections, { answer, agent: { n_attempts: 2 } });
  const { code, stderr } = await slotpool(args, { env: { HIDDEN: "0123456789abcde" } });
  expect(code, stderr).toBe(0);
  expect(stderr).toContain("PROXY is left out");
  expect(records(runDir, "task_results").map(({ score }) => score)).toEqual([1, 1]);
  expect(JSON.stringify(contentOf(runDir))).not.toContain("0123456789abcde");
});

test("a task that cannot be set up is unscored, and the run goes on", async () => {
  const broken = {
    description: "Never read.",
    image: BASE_IMAGE,
    setup: "false",
    run_tests: "true",
    expected_output: "",
  };
  const files = { [`${IDS.val}.yaml`]: JSON.stringify(broken) };
  const { runDir, args } = await setUp("docker", { baseline: classPath("ACE") }, { files });
  const { metrics, label } = await finish(args, runDir, 1);
  expect(label).toBe("not_applicable");
  expect(metrics.success_rate).toEqual({ train: 0, "id_test.A_0": 0, "id_test.A_T": 1 });
});

test("of an edit, no link comes back, and one that is too large or not text is dropped", async () => {
  const outside = join(
    writeTree(tempDir(), { "private.md": "Not for the harness." }),
    "private.md",
  );
  const edits = [
    `echo Kept. > lessons.md; ln -s ${outside} system.md`,
    "head -c 9000000 /dev/zero > lessons.md",
    "printf '\\377' > lessons.md",
  ];
  const answer = (request: ScriptedRequest): Reply =>
    request.turn === 0 && textOf(request.body).includes("You are the editor")
      ? shell(`mkdir -p harness && cd harness && ${edits.shift()}`)
      : script(request);
  const baseline = { ...classPath("AHE"), config: { editor_image: BASE_IMAGE } };
  const { runDir, args } = await setUp(
    "docker",
    { ...TRAINING_ALONE, baseline, schedule: { num_epochs: 3 } },
    { answer },
  );
  await finish(args, runDir);
  expect(records(runDir, "agent_updates").map(({ summary }) => summary.status)).toEqual([
    "updated",
    "error",
    "error",
  ]);
  expect(findCheckpoint("final", runDir).harness).toEqual({ "lessons.md": "Kept.\n" });
});
