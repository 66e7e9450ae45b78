import type { Trust } from "./environment.ts";

export interface TrustingBuild {
  dockerfile: string;
  /** The contents of BuildKit's secrets, by their ids. */
  secrets: Record<string, string>;
}

const HEREDOC = /(?:^|\s)\d*<<-?(["']?)([A-Za-z_][\w.-]*)\1/g;

/**
 * Rewrites a Dockerfile so that each RUN trusts the operator's authorities. The files are secret
 * mounts and the variables are ARGs, so that neither stays in the image.
 */
export function withTrust(dockerfile: string, { files, env }: Trust): TrustingBuild {
  const entries = Object.entries(files).map(([path, text], index) => ({
    id: `slotpool-trust-${index}`,
    path,
    text,
  }));
  const mounts = entries.map(
    ({ id, path }) => ` --mount=type=secret,id=${id},target=${path},mode=0444`,
  );
  const args = Object.entries(env).map(([name, value]) => `ARG ${name}=${value}\n`);
  const rewritten = instructionsOf(dockerfile).map((text) => {
    if (/^\s*FROM\s/i.test(text)) return `${text}\n${args.join("")}`;
    return `${text.replace(/^\s*RUN(?=[\s\\`])/i, (word) => word + mounts.join(""))}\n`;
  });
  return {
    dockerfile: rewritten.join(""),
    secrets: Object.fromEntries(entries.map(({ id, text }) => [id, text])),
  };
}

/** Each with the lines that continue it, and with its heredocs. Comments are entries too. */
function instructionsOf(dockerfile: string): string[] {
  const lines = dockerfile.replace(/^\uFEFF/, "").split("\n");
  const goesOn = /^#\s*escape\s*=\s*`/im.test(dockerfile) ? /`\s*$/ : /\\\s*$/;
  const isSkipped = (line: string): boolean => /^\s*(?:#|$)/.test(line);
  const instructions: string[] = [];
  let next = 0;
  const takeThrough = (isLast: (line: string) => boolean): void => {
    while (next < lines.length && !isLast(lines[next++] ?? ""));
  };
  while (next < lines.length) {
    const first = next;
    if (isSkipped(lines[first] ?? "")) next += 1;
    else takeThrough((line) => !isSkipped(line) && !goesOn.test(line));
    const head = lines.slice(first, next).join("\n");
    const heredocs = /^\s*(?:RUN|COPY|ADD)\s/i.test(head) ? head.matchAll(HEREDOC) : [];
    for (const [, , end] of heredocs) {
      // A "<<" inside quotes opens nothing, and then no line closes it.
      const closes = (line: string): boolean => line.trim() === end;
      if (lines.slice(next).some(closes)) takeThrough(closes);
    }
    instructions.push(lines.slice(first, next).join("\n"));
  }
  return instructions;
}
