import { apiKeyFrom } from "@slotpool/protocol";
import {
  createLogger,
  createMetrics,
  createServer,
  type ListenAddress,
  listen,
  serveConsole,
} from "@slotpool/service";
import { Command } from "commander";
import { CONSOLE_FOLDER } from "../console-folder.ts";
import { addListenerOptions, type ListenerFlags, listenerOf } from "../daemons/access-options.ts";
import { listenOption } from "../daemons/options.ts";
import { serve } from "../daemons/serve.ts";
import { inertLine } from "../terminal/inert.ts";
import { print } from "../terminal/print.ts";
import { readFolderRun } from "./folder-run.ts";
import { folderRoutes } from "./routes.ts";

interface Flags extends ListenerFlags {
  listen: ListenAddress;
  json?: boolean;
}

export function viewCommand(): Command {
  return addListenerOptions(new Command("view"))
    .description("show output folders in the browser, with no pool")
    .argument("<dir...>", "an eval's output folder; give several to compare them")
    .addOption(listenOption(0))
    .option("--json", "print the address as JSON")
    .action((folders: string[], flags: Flags) =>
      serve(async (keep) => {
        const warn = (problem: string): void =>
          console.error(`warning: ${inertLine(problem, 2000)}`);
        const runs = await Promise.all(
          folders.map((folder, at) => readFolderRun(folder, `folder-${at + 1}`, warn)),
        );
        const app = await createServer({
          ...listenerOf(flags),
          title: "slotpool view",
          listen: flags.listen,
          apiKey: apiKeyFrom(process.env),
          logger: createLogger("view", "warn"),
          metrics: createMetrics(),
        });
        keep({ close: () => app.close() });
        serveConsole(app, CONSOLE_FOLDER);
        folderRoutes(app, runs);
        const page = runs.length === 1 ? "runs/folder-1" : "runs";
        const url = `${await listen(app, flags.listen)}/#/${page}`;
        print(flags.json, { url }, [`Open ${url} in a browser. Ctrl-C stops the server.`]);
      }),
    );
}
