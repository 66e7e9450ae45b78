// An edit is a rollout like any other, so it works on every runtime. Its "verifier" copies the
// wanted files to where a verifier's logs are fetched from, which takes regular files alone.
import { Readable } from "node:stream";
import type { EditRequest } from "@slotpool/evolve";
import { TASK_FORMAT_VERSION } from "@slotpool/protocol";
import type { TaskSource } from "@slotpool/tasks";
import { pack } from "tar-stream";
import { shellWord } from "../terminal/words.ts";

const NAME = "editor";
const WORKSPACE = "/workspace";

/** In the rollout's folder. */
export const COLLECTED_FOLDER = "verifier/collected";

/** The bounds are below those on a verifier's logs, so that what comes back is never a part. */
const collectScript = (paths: readonly string[]): string => `#!/bin/sh
out=/logs/${COLLECTED_FOLDER}
echo 0 > /logs/verifier/reward.txt
cd ${WORKSPACE} && mkdir -p $out || exit
for path in ${paths.map(shellWord).join(" ")}; do
  [ -e "./$path" ] || continue
  mkdir -p "$(dirname "$out/$path")" && cp -RP "./$path" "$out/$path" || exit
done
find $out \\( -name .git -o -name __pycache__ \\) -prune -exec rm -rf {} +
if [ $(find $out | wc -l) -le 900 ] && [ $(find $out -type f -exec cat {} + | wc -c) -le 8000000 ]; then
  echo 1 > /logs/verifier/reward.txt
else
  rm -rf $out
fi
`;

function tarOf(files: Readonly<Record<string, string>>): Readable {
  const archive = pack();
  for (const [name, text] of Object.entries(files)) {
    archive.entry({ name, mode: 0o755, mtime: new Date(0) }, text);
  }
  archive.finalize();
  return Readable.from(archive, { objectMode: false });
}

export function editorTask({ instruction, image, files, collect }: EditRequest): TaskSource {
  return {
    name: NAME,
    path: NAME,
    resources: {},
    hasSolution: false,
    variables: [],
    warnings: [],
    pack: async (blobs) => ({
      version: TASK_FORMAT_VERSION,
      name: NAME,
      format: "harbor",
      instruction,
      image: { kind: "pull", reference: image },
      resources: {},
      sandbox: { workdir: WORKSPACE, network: "no-network" },
      setup: { files: await blobs.put(tarOf(files)) },
      timeLimits: {},
      verifier: {
        kind: "reward-file",
        files: await blobs.put(tarOf({ "collect.sh": collectScript(collect) })),
        entry: "collect.sh",
        env: {},
      },
      solution: null,
    }),
  };
}
