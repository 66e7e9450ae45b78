import type { ToolName } from "@slotpool/protocol";
import { z } from "zod";
import type { Fields, ToolDefinition } from "../model/chat.ts";
import { withoutNulls } from "../model/json.ts";
import { ALL_NOTES, type Notes } from "./notes.ts";
import { HAND_OVER_MS, MAX_WAIT_SECONDS, type OnCutShort, type Shells } from "./shells.ts";
import { isAgentsDoing, ToolError } from "./tool-error.ts";
import { unlessAborted } from "./waiting.ts";

interface Workbench {
  shells: Shells;
  notes: Notes;
  signal: AbortSignal;
  onCutShort?: OnCutShort;
}

interface Tool {
  description: string;
  schema: z.ZodObject;
  run(given: Fields, bench: Workbench): string | Promise<string>;
}

// Models often put a number or a truth value in quotes, or leave the quotes off a string.
const text = (description: string, schema = z.string()): z.ZodType<string> =>
  z.preprocess(
    (value) => (["number", "boolean"].includes(typeof value) ? String(value) : value),
    schema.describe(description),
  );
const flag = (description: string, fallback: boolean): z.ZodType<boolean> =>
  z.preprocess(
    (value) => z.stringbool().safeParse(String(value).trim()).data ?? value,
    z.boolean().default(fallback).describe(description),
  );
const noNul = z.string().refine((value) => !value.includes("\0"), "must not contain a NUL byte");

const id = text("The name that the command was started under.");
const noteName = text("A short name, not a path.");

function tool<Shape extends z.ZodRawShape>(
  description: string,
  shape: Shape,
  run: (args: z.output<z.ZodObject<Shape>>, bench: Workbench) => string | Promise<string>,
): Tool {
  const schema = z.object(shape);
  return {
    description,
    schema,
    run(given, bench) {
      const { data, error } = schema.safeParse(withoutNulls(given));
      if (data) return run(data, bench);
      const problems = error?.issues.map(({ path, message }) => `${path.join(".")}: ${message}`);
      throw new ToolError(`Wrong arguments. ${problems?.join("; ")}.`);
    },
  };
}

const TOOLS: Record<ToolName, Tool> = {
  shell_exec: tool(
    "Run a command in a new shell and get its output. Nothing carries over between calls, not " +
      `even the working folder. A command that takes over ${HAND_OVER_MS / 1000} seconds goes ` +
      "on in the background under its id.",
    {
      id: text("A name of your choice, by which the other tools find this command."),
      command: text("The shell command.", noNul),
      block: flag(
        "Set to false for a server or an interactive program: it gets a terminal and keeps running.",
        true,
      ),
    },
    ({ id, command, block }, { shells, signal, onCutShort }) =>
      block ? shells.run(id, command, signal, onCutShort) : shells.start(id, command, signal),
  ),
  shell_view: tool(
    "Get what a background command has printed since you last looked, or the screen of a " +
      "full-screen program. Ends with [completed] once it has exited.",
    { id },
    ({ id }, { shells, signal }) => shells.wait(id, 0, signal),
  ),
  shell_wait: tool(
    "Wait for a background command and get its new output. Returns early if it exits.",
    {
      id,
      wait_seconds: z.coerce.number().default(5).describe(`At most ${MAX_WAIT_SECONDS}.`),
    },
    ({ id, wait_seconds }, { shells, signal }) => shells.wait(id, wait_seconds, signal),
  ),
  shell_write_to_process: tool(
    "Type a line into a program that was started with block=false, and get its response.",
    {
      id,
      command: text(
        "What to type. Enter follows, unless it ends in a control key such as \\u0003 (Ctrl-C), " +
          "\\u001b (Escape) or \\u001b[A (Up).",
      ),
    },
    ({ id, command }, { shells, signal }) => shells.type(id, command, signal),
  ),
  shell_kill_process: tool(
    "Kill a background command and free its id.",
    { id },
    ({ id }, { shells }) => shells.kill(id),
  ),
  shell_write_content_to_file: tool(
    "Create or replace a file. Missing folders are created.",
    {
      content: text("The whole content, written exactly as given."),
      file_path: text("Absolute, or relative to the working folder.", noNul),
    },
    ({ content, file_path }, { shells, signal }) => shells.writeFile(file_path, content, signal),
  ),
  create_note: tool(
    "Save a note for yourself. Notes are kept outside the machine that you work on.",
    {
      note_name: noteName,
      content: text("The note's text."),
      overwrite: flag("Replace a note of the same name.", false),
    },
    ({ note_name, content, overwrite }, { notes }) => notes.create(note_name, content, overwrite),
  ),
  append_note: tool(
    "Add text to the end of a note, creating the note if need be.",
    { note_name: noteName, content: text("The text to add.") },
    ({ note_name, content }, { notes }) => notes.append(note_name, content),
  ),
  read_note: tool(
    "Read one note, or all of them.",
    { note_name: text("The note's name.").default(ALL_NOTES) },
    ({ note_name }, { notes }) => notes.read(note_name),
  ),
  list_note: tool("List your notes.", {}, (_args, { notes }) => notes.list()),
};

/** The tools that one agent may call. */
export class Toolbox {
  readonly definitions: ToolDefinition[];
  private readonly tools: Map<string, Tool>;

  constructor(
    names: readonly ToolName[],
    private readonly bench: Omit<Workbench, "signal" | "onCutShort">,
  ) {
    this.tools = new Map(names.map((name) => [name, TOOLS[name]]));
    this.definitions = [...this.tools].map(([name, { description, schema }]) => {
      const { $schema: _dialect, ...parameters } = z.toJSONSchema(schema, { io: "input" });
      return { type: "function", function: { name, description, parameters } };
    });
  }

  /** The result for the model. Throws only a failure of ours, or the signal's reason. */
  async run(
    name: string,
    args: Fields,
    signal: AbortSignal,
    onCutShort?: OnCutShort,
  ): Promise<string> {
    signal.throwIfAborted();
    const tool = this.tools.get(name);
    if (tool === undefined) {
      const known = [...this.tools.keys()].join(", ");
      return `Error: There is no tool "${name.slice(0, 100)}". The tools are: ${known}.`;
    }
    try {
      const result = tool.run(args, { ...this.bench, signal, onCutShort });
      return await unlessAborted(Promise.resolve(result), signal);
    } catch (error) {
      signal.throwIfAborted();
      if (isAgentsDoing(error)) return `Error: ${error.message}`;
      throw error;
    }
  }
}
