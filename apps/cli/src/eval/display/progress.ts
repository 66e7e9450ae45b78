import type { Failure, RunStatus, Stage } from "@slotpool/protocol";
import { createLogUpdate } from "log-update";
import { inertLine } from "../../terminal/inert.ts";
import { duration, listCounts } from "../../terminal/words.ts";
import type { Row, Trial } from "../results/run-info.ts";

const LIVE_REFRESH_MS = 200;
/** Without a terminal: how often a status line is logged, and at most a reason for waiting. */
const PLAIN_REFRESH_MS = 30_000;
/** Several of a follower's polls. */
const LONG_SILENCE_MS = 15_000;
const BAR_WIDTH = 24;
const MAX_LIVE_ROLLOUTS = 8;
const MAX_MESSAGE_LENGTH = 400;

const STAGE_WORDS: Record<Stage, string> = {
  lease: "waiting",
  setup: "setting up",
  agent: "agent",
  verify: "grading",
  reward: "grading",
  close: "closing",
};

type Screen = NodeJS.WritableStream & { isTTY?: boolean; columns?: number };

/** Tells how an eval is going: redrawn in place on a terminal, and as plain lines elsewhere. */
export class Progress {
  readonly #live: ReturnType<typeof createLogUpdate> | undefined;
  readonly #active = new Map<string, { trial: Trial; stage: Stage; sinceMs: number }>();
  readonly #counts = { total: 0, done: 0, passed: 0, nulls: 0 };
  #startMs = Date.now();
  #timer: NodeJS.Timeout | undefined;
  #farm: RunStatus | undefined;
  #farmHeardAtMs = 0;
  #preparing: string | undefined;
  #waitReason: string | null = null;
  #waitLoggedAtMs = 0;

  constructor(private readonly screen: Screen) {
    const isLive = screen.isTTY && screen.columns && process.env.TERM !== "dumb";
    // A hidden cursor would stay hidden after a kill.
    this.#live = isLive ? createLogUpdate(screen, { showCursor: true }) : undefined;
  }

  say(message: string): void {
    const line = inertLine(message, 2000);
    if (this.#live && this.#timer) this.#live.persist(line);
    else this.screen.write(`${line}\n`);
  }

  warn(message: string): void {
    this.say(`warning: ${message}`);
  }

  start(total: number, startMs = Date.now()): void {
    this.#counts.total = total;
    this.#startMs = startMs;
    const live = this.#live;
    this.#timer = live
      ? setInterval(() => live(this.#frame()), LIVE_REFRESH_MS)
      : setInterval(() => this.say(this.#status().join("; ")), PLAIN_REFRESH_MS);
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#live?.clear();
  }

  preparing(what: string): void {
    this.#preparing = what;
  }

  entered(trial: Trial, stage: Stage): void {
    this.#active.set(trial.uid, { trial, stage, sinceMs: Date.now() });
  }

  left({ uid }: Trial): void {
    this.#active.delete(uid);
  }

  following(status: RunStatus): void {
    this.#farm = status;
    this.#farmHeardAtMs = Date.now();
    this.#preparing = undefined;
    this.waiting(status.waitReason);
  }

  waiting(reason: string | null): void {
    const isNews = reason !== null && reason !== this.#waitReason;
    this.#waitReason = reason;
    if (this.#live || !isNews || Date.now() - this.#waitLoggedAtMs < PLAIN_REFRESH_MS) return;
    this.#waitLoggedAtMs = Date.now();
    this.say(`In line: ${reason}`);
  }

  retrying({ taskName, trajIndex }: Trial, { cause, message }: Failure): void {
    const why = inertLine(message, MAX_MESSAGE_LENGTH);
    this.say(`${taskName} #${trajIndex} is tried again after ${cause}: ${why}`);
  }

  finished(row: Row): void {
    const counts = this.#counts;
    counts.done++;
    if (row.passed) counts.passed++;
    if (row.reward === null) counts.nulls++;
    else if (this.#live) return;
    const { cause, error_message: message = "" } = row.error_info;
    const verdict =
      row.reward === null
        ? `no reward (${cause}): ${inertLine(message, MAX_MESSAGE_LENGTH)}`
        : `${row.passed ? "passed" : "failed"}, reward ${Number(row.reward.toFixed(4))}`;
    this.say(`[${counts.done}/${counts.total}] ${row.task_name} #${row.traj_i} ${verdict}`);
  }

  #status(): string[] {
    const { total, done, passed, nulls } = this.#counts;
    const stages = new Map<string, number>();
    if (this.#farm && this.#active.size === 0) {
      stages.set("waiting", this.#farm.waiting).set("running", this.#farm.running);
    }
    for (const { stage } of this.#active.values()) {
      stages.set(STAGE_WORDS[stage], (stages.get(STAGE_WORDS[stage]) ?? 0) + 1);
    }
    const silenceMs = this.#farm ? Date.now() - this.#farmHeardAtMs : 0;
    const elapsed = duration(Date.now() - this.#startMs);
    return [
      `${done}/${total} done in ${elapsed}: ${passed} passed, ${nulls} with no reward`,
      this.#preparing ?? listCounts(stages),
      stages.get("waiting") && this.#waitReason ? `in line: ${this.#waitReason}` : "",
      silenceMs > LONG_SILENCE_MS ? `no news from the scheduler for ${duration(silenceMs)}` : "",
    ].filter(Boolean);
  }

  #frame(): string {
    const { total, done } = this.#counts;
    const bar = "█".repeat((BAR_WIDTH * done) / Math.max(total, 1)).padEnd(BAR_WIDTH, "░");
    const [headline, ...details] = this.#status();
    const rollouts = [...this.#active.values()]
      .filter(({ stage }) => stage !== "lease")
      .slice(0, MAX_LIVE_ROLLOUTS)
      .map(({ trial, stage, sinceMs }) => {
        const age = duration(Date.now() - sinceMs).padStart(7);
        return `  ${STAGE_WORDS[stage].padEnd(10)} ${age}  ${trial.taskName} #${trial.trajIndex}`;
      });
    return [`${bar} ${headline}`, ...details, ...rollouts]
      .map((line) => inertLine(line, this.screen.columns))
      .join("\n");
  }
}
