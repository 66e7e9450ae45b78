import { posix } from "node:path";

/**
 * The base names of the files that a script runs: `direct` ones need their run bit, while the rest
 * are handed to a shell. This is a reading of the text, so it misses what is computed.
 */
export interface Started {
  all: Set<string>;
  direct: Set<string>;
}

const TOKEN = /#.*|[;&|()`\n]|(?:[^\s;&|()`"'\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+/g;
const SEPARATOR = /^[;&|()`\n]$/;
const HERE_DOCUMENT = /<<-?[ \t]*["']?(\w+)["']?(.*)\n(?:.*\n)*?\t*\1$/gm;
/** Such a line may run a script that is broken on purpose, to record how it fails. */
const EXPECTS_FAILURE = /\|\|[ \t]*(true|echo|:)/;
const PREFIX = /^(-.*|\w+=.*|\d+s?|\{|then|else|do|exec|env|sudo|nohup|setsid|time|timeout)$/s;
const SHELL = /^((ba|da|z)?sh|source|\.)$/;

function joinLines(text: string): string {
  return text.replace(/^[ \t]*#.*\n/gm, "").replace(/\\[ \t]*\n/g, " ");
}

/** The words of each simple command, without their quotes. */
function commandsOf(script: string): string[][] {
  const code = joinLines(script.replace(HERE_DOCUMENT, "$2"))
    .split("\n")
    .filter((line) => !EXPECTS_FAILURE.test(line))
    .join("\n");
  const commands: string[][] = [[]];
  for (const token of code.match(TOKEN) ?? []) {
    if (SEPARATOR.test(token)) commands.push([]);
    else if (!token.startsWith("#")) commands.at(-1)?.push(token.replace(/^(["'])(.*)\1$/s, "$2"));
  }
  return commands;
}

function note(words: string[], started: Started): void {
  let isDirect = true;
  for (const [index, word] of words.entries()) {
    const name = posix.basename(word);
    if (!isDirect && /^-\w*c$/.test(word)) {
      for (const inner of commandsOf(words[index + 1] ?? "")) note(inner, started);
      return;
    }
    if (SHELL.test(name)) {
      isDirect = false;
    } else if (!PREFIX.test(word)) {
      started.all.add(name);
      if (isDirect) started.direct.add(name);
      return;
    }
  }
}

function startedBy(commands: string[][]): Started {
  const started: Started = { all: new Set(), direct: new Set() };
  for (const words of commands) note(words, started);
  return started;
}

export function startedByScript(script: string): Started {
  return startedBy(commandsOf(script));
}

/** The commands of these instructions, whether in shell form or as a JSON list. */
function instructions(dockerfile: string, names: string): string[][] {
  const pattern = new RegExp(`^[ \\t]*(?:${names})[ \\t]+(?:--\\S+[ \\t]+)*(.*)`, "gim");
  return [...joinLines(dockerfile).matchAll(pattern)].flatMap(([, rest = ""]) =>
    /^\[\s*"/.test(rest)
      ? [[...rest.matchAll(/"((?:[^"\\]|\\.)*)"/g)].map(([, word = ""]) => word)]
      : commandsOf(rest),
  );
}

/** The paths of the build context that a Dockerfile names, to copy or to mount them. */
export function namedByDockerfile(dockerfile: string): string[] {
  const copied = instructions(dockerfile, "COPY|ADD").flatMap((words) => words.slice(0, -1));
  const mounted = [...joinLines(dockerfile).matchAll(/--mount=\S*?\b(?:source|src)=([^,\s]+)/g)];
  return [...copied, ...mounted.map(([, path = ""]) => path)].map((path) =>
    posix.resolve("/", path).slice(1),
  );
}

export function startedByDockerfile(dockerfile: string): Started {
  const started = startedBy(instructions(dockerfile, "RUN|CMD|ENTRYPOINT"));
  // A file may be copied in under another name.
  for (const words of instructions(dockerfile, "COPY|ADD")) {
    const [source = "", target = ""] = words.slice(-2);
    for (const names of [started.all, started.direct]) {
      if (!target.endsWith("/") && names.has(posix.basename(target))) {
        names.add(posix.basename(source));
      }
    }
  }
  return started;
}
