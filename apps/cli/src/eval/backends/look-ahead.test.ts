import { expect, test } from "vitest";
import { announceComing } from "./look-ahead.ts";

const taskOf = (reference) => ({
  image: { kind: "pull", reference },
  resources: {},
  sandbox: {},
  timeLimits: {},
});

test("the next tasks are announced as the eval moves on, and withdrawn at its end", async () => {
  const tasks = Array.from({ length: 20 }, (_, index) => ({
    unbegun: 2,
    pack: () =>
      index === 2 ? Promise.reject(new Error("broken")) : Promise.resolve(taskOf(`t${index}`)),
  }));
  const standing = new Map();
  const announcer = {
    announce: async (id, { prospects }) => void standing.set(id, prospects),
    withdraw: async (id) => void standing.delete(id),
  };
  const said = () => [...standing.values()].flat().map((p) => `${p.image.reference}:${p.count}`);
  const over = new AbortController();
  const announcing = announceComing(announcer, tasks, {}, over.signal, 5);

  await expect.poll(said).toHaveLength(15);
  expect(said().slice(0, 3)).toEqual(["t0:2", "t1:2", "t3:2"]);
  for (const task of tasks.slice(0, 18)) task.unbegun = 0;
  tasks[18].unbegun = 1;
  await expect.poll(said).toEqual(["t18:1", "t19:2"]);
  over.abort();
  await announcing;
  expect(said()).toEqual([]);
});
