// ACE's state: skills that are changed one at a time, never rewritten as a whole.
import { z } from "zod";
import { groupBy } from "../metrics/scores.ts";

const MAX_SKILLS = 200;
const MAX_FIELD_CHARACTERS = 600;

const Text = z
  .string()
  .transform((text) => text.replace(/\s+/g, " ").trim().slice(0, MAX_FIELD_CHARACTERS).trimEnd());

const Skill = z.object({
  id: z.string(),
  section: Text.default("general"),
  issue: Text.default(""),
  insight: Text,
  keywords: z.array(Text).default([]),
  helpful: z.int().default(0),
  harmful: z.int().default(0),
});
type Skill = z.infer<typeof Skill>;

export const Skillbook = z.object({
  version: z.literal(1).default(1),
  /** An id is never used again, so a late tag cannot land on another skill. */
  next_id: z.int().default(1),
  skills: z.array(Skill).default([]),
});
export type Skillbook = z.infer<typeof Skillbook>;

const id = z.string();
export const Operation = z.discriminatedUnion("op", [
  Skill.pick({ section: true, issue: true, insight: true, keywords: true }).extend({
    op: z.literal("add"),
  }),
  z.object({ op: z.literal("update"), id, issue: Text.optional(), insight: Text.optional() }),
  z.object({ op: z.literal("tag"), id, tag: z.enum(["helpful", "harmful"]) }),
  z.object({ op: z.literal("remove"), id }),
]);
export type Operation = z.infer<typeof Operation>;

/** Returns whether it took effect. It does not for an unknown id, a repeat or a full book. */
export function apply(book: Skillbook, operation: Operation): boolean {
  if (operation.op === "add") {
    const { op: _, ...fields } = operation;
    const isKnown = book.skills.some(({ insight }) => insight === fields.insight);
    if (isKnown || fields.insight === "" || book.skills.length >= MAX_SKILLS) return false;
    book.skills.push({ id: `S${book.next_id++}`, ...fields, helpful: 0, harmful: 0 });
    return true;
  }
  const skill = book.skills.find((each) => each.id === operation.id);
  if (skill === undefined) return false;
  if (operation.op === "remove") book.skills.splice(book.skills.indexOf(skill), 1);
  else if (operation.op === "tag") skill[operation.tag]++;
  else
    Object.assign(skill, {
      issue: operation.issue ?? skill.issue,
      insight: operation.insight || skill.insight,
    });
  return true;
}

export function render({ skills }: Skillbook): string {
  const lineOf = ({ id, issue, insight, helpful, harmful }: Skill): string => {
    const record = helpful + harmful > 0 ? ` (helped ${helpful}, harmed ${harmful})` : "";
    return `- [${id}] ${issue ? `${issue}: ` : ""}${insight}${record}`;
  };
  return [...groupBy(skills, ({ section }) => section)]
    .map(([section, members]) => [`## ${section}`, ...members.map(lineOf)].join("\n"))
    .join("\n\n");
}
