import { Cause, Limit, type RolloutResult } from "@slotpool/protocol";
import type { ModelCall } from "@slotpool/rollout";
import { createMetrics, SECONDS_BUCKETS } from "@slotpool/service";
import { Counter, Gauge, Histogram } from "prom-client";

export class RunnerMetrics {
  readonly registry = createMetrics();

  private readonly stages = new Histogram({
    name: "slotpool_rollout_stage_seconds",
    help: "Time in each stage of an attempt.",
    labelNames: ["stage"],
    buckets: SECONDS_BUCKETS,
    registers: [this.registry],
  });
  private readonly attempts = new Counter({
    name: "slotpool_attempts_total",
    help: "Attempts that have ended, by the cause of their failure. Many failures are retried.",
    labelNames: ["cause"],
    registers: [this.registry],
  });
  private readonly limits = new Counter({
    name: "slotpool_limits_hit_total",
    help: "Attempts that ran into each limit.",
    labelNames: ["limit"],
    registers: [this.registry],
  });
  private readonly modelCalls = new Histogram({
    name: "slotpool_model_call_seconds",
    help: "Time for the model to answer a turn, retries included.",
    buckets: SECONDS_BUCKETS,
    registers: [this.registry],
  });
  private readonly tokens = new Counter({
    name: "slotpool_model_tokens_total",
    help: "Tokens, as model servers count them. Cached ones are among the prompt's.",
    labelNames: ["kind"],
    registers: [this.registry],
  });

  constructor(running: () => number) {
    // Prometheus sees no rise in a series' first value.
    for (const cause of ["none", ...Cause.options]) this.attempts.inc({ cause }, 0);
    for (const limit of Limit.options) this.limits.inc({ limit }, 0);
    new Gauge({
      name: "slotpool_runner_attempts",
      help: "Attempts under way on this runner.",
      registers: [this.registry],
      collect(): void {
        this.set(running());
      },
    });
  }

  modelAnswered({ durationMs, usage }: ModelCall): void {
    this.modelCalls.observe(durationMs / 1000);
    if (!usage) return;
    // A counter throws on what is below 0, and the numbers are a stranger's.
    this.tokens.inc({ kind: "prompt" }, Math.max(usage.promptTokens, 0));
    this.tokens.inc({ kind: "completion" }, Math.max(usage.completionTokens, 0));
    this.tokens.inc({ kind: "cached" }, Math.max(usage.cachedTokens, 0));
  }

  attemptEnded({ failure, timings, limitsHit }: RolloutResult): void {
    this.attempts.inc({ cause: failure?.cause ?? "none" });
    for (const limit of limitsHit) this.limits.inc({ limit });
    for (const [stage, { startMs, endMs }] of Object.entries(timings)) {
      this.stages.observe({ stage }, (endMs - startMs) / 1000);
    }
  }
}
