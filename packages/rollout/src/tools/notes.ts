import { ToolError } from "./tool-error.ts";

export const ALL_NOTES = "all_notes";
const MAX_NOTES = 100;
const MAX_TOTAL_CHARACTERS = 1_000_000;
/** Safe as a file name on Linux and macOS, even if every character takes four bytes. */
const NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_ .-]{0,59}$/u;

/** The model's notes. They stay with the agent loop, out of the sandbox's reach. */
export class Notes {
  constructor(private readonly notes: Map<string, string>) {}

  create(given: string, content: string, overwrite: boolean): string {
    const name = nameOf(given);
    if (this.notes.has(name) && !overwrite) {
      throw new ToolError(`The note "${name}" exists. Append to it, or set overwrite to true.`);
    }
    this.store(name, content);
    return `Saved the note "${name}".`;
  }

  append(given: string, content: string): string {
    const name = nameOf(given);
    const old = this.notes.get(name) ?? "";
    this.store(name, old === "" || old.endsWith("\n") ? old + content : `${old}\n${content}`);
    return `Added to the note "${name}".`;
  }

  read(given: string): string {
    if (given === ALL_NOTES) {
      return this.describeEach((name, content) => `## ${name}\n${content}\n`);
    }
    const content = this.notes.get(nameOf(given));
    if (content === undefined) throw new ToolError(`There is no note "${given}". See list_note.`);
    return content || "(The note is empty.)";
  }

  list(): string {
    return this.describeEach((name, content) => `${name} (${content.length} characters)`);
  }

  private describeEach(describe: (name: string, content: string) => string): string {
    const parts = [...this.notes].map(([name, content]) => describe(name, content));
    return parts.join("\n") || "There are no notes yet.";
  }

  private store(name: string, content: string): void {
    const others = [...this.notes].filter(([other]) => other !== name);
    if (others.length >= MAX_NOTES) {
      throw new ToolError(`There may be at most ${MAX_NOTES} notes. Add to one that exists.`);
    }
    if (
      others.reduce((sum, [, text]) => sum + text.length, content.length) > MAX_TOTAL_CHARACTERS
    ) {
      throw new ToolError(`Notes may hold ${MAX_TOTAL_CHARACTERS} characters in all. Shorten one.`);
    }
    this.notes.set(name, content);
  }
}

function nameOf(given: string): string {
  const name = given.trim().replace(/\.md$/, "");
  if (!NAME.test(name) || name === ALL_NOTES) {
    throw new ToolError(
      "A note's name is up to 60 letters, digits, spaces, dots, dashes or underscores. " +
        `It is not a path, and not "${ALL_NOTES}".`,
    );
  }
  return name;
}
