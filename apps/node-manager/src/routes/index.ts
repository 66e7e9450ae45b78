import type { Server } from "@slotpool/service";
import type { Slots } from "../slots.ts";
import { commandRoutes } from "./commands.ts";
import { fileRoutes } from "./files.ts";
import { slotRoutes } from "./slots.ts";
import { terminalRoutes } from "./terminals.ts";

export function addRoutes(app: Server, slots: Slots): void {
  slotRoutes(app, slots);
  commandRoutes(app, slots);
  terminalRoutes(app, slots);
  fileRoutes(app, slots);
}
