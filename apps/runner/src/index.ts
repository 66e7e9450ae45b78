export { type RunnerOptions, startRunner } from "./runner.ts";
