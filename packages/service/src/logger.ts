import { destination, type LevelWithSilent, type Logger, pino } from "pino";

export type { Logger };
export type LogLevel = LevelWithSilent;

/** JSON lines on stderr, which leaves stdout to the command's own output. */
export function createLogger(daemon: string, level: LogLevel = "info"): Logger {
  return pino({ level, base: { daemon } }, destination({ fd: 2, sync: true }));
}
