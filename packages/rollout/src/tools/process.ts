export interface Reading {
  /** What is new since the last reading, or the whole screen of a full-screen program. */
  output: string;
  /** `broken`: the shell that ran it was lost, so its fate is unknown. */
  state: "running" | "completed" | "broken";
}

/** A command that the model knows by an id. */
export interface Process {
  isRunning(signal: AbortSignal): Promise<boolean>;
  /** Collects output until the command ends or `waitMs` have passed. */
  read(waitMs: number, signal: AbortSignal): Promise<Reading>;
  kill(): Promise<void>;
}
