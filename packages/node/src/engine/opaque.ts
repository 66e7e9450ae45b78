import type { Agent } from "node:http";
import { inspect } from "node:util";

/**
 * docker-modem formats each request's options to any depth, even with its debug log off. For an
 * agent that would be every socket that it has, and all that those refer to.
 */
export function opaque(agent: Agent): Agent {
  return Object.assign(agent, { [inspect.custom]: (): string => "[Agent]" });
}
