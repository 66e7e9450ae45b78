import { posix } from "node:path";

/**
 * The base names of the files that a script runs: `direct` ones need their run bit, while the rest
 * are handed to a shell. This is a reading of the text, so it misses what is computed.
 */
export interface Started {
  all: Set<string>;
  direct: Set<string>;
}

const PREFIX =
  /^(-.*|\w+=.*|\d+s?|[!{]|if|then|else|do|while|until|exec|env|sudo|nohup|time(out)?)$/;
const SHELL = /^((ba|da|z)?sh|source|\.)$/;

const joinLines = (text: string): string => text.replace(/\\[ \t]*\r?\n/g, " ");
const wordsOf = (text: string): string[] => text.match(/[^\s"'[\],]+/g) ?? [];

export function startedByScript(script: string): Started {
  const started: Started = { all: new Set(), direct: new Set() };
  const code = joinLines(script.replace(/^[ \t]*#.*\n/gm, ""));
  for (const command of code.split(/[;&|()`\n]/)) {
    let isDirect = true;
    for (const word of wordsOf(command)) {
      const name = posix.basename(word);
      if (word === "-c") isDirect = true;
      else if (SHELL.test(name)) isDirect = false;
      else if (!PREFIX.test(word)) {
        started.all.add(name);
        if (isDirect) started.direct.add(name);
        break;
      }
    }
  }
  return started;
}

export function startedByDockerfile(dockerfile: string): Started {
  const text = joinLines(dockerfile.replace(/^[ \t]*#.*\n/gm, ""));
  const argumentsOf = (instructions: string): string[] =>
    [...text.matchAll(new RegExp(`^[ \\t]*(?:${instructions})[ \\t]+(.*)`, "gim"))].map(
      ([, rest = ""]) => rest,
    );
  const started = startedByScript(argumentsOf("RUN|CMD|ENTRYPOINT").join("\n"));
  // A file may be copied in under another name.
  for (const copy of argumentsOf("COPY|ADD")) {
    const [source = "", target = ""] = wordsOf(copy).slice(-2);
    for (const names of [started.all, started.direct]) {
      if (!target.endsWith("/") && names.has(posix.basename(target))) {
        names.add(posix.basename(source));
      }
    }
  }
  return started;
}
