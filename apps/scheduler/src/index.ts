export {
  type Options as SchedulerOptions,
  type SetaSchedulerOptions,
  startWithSeta as startScheduler,
} from "./seta/index.ts";
