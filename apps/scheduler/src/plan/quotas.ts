import type { Demand } from "./demand.ts";

/** The most slots that each tenant may hold at once. `*` stands for every other tenant. */
export type Quotas = ReadonlyMap<string, number>;

export function quotaOf(quotas: Quotas, tenant: string): number | undefined {
  return quotas.get(tenant) ?? quotas.get("*");
}

/** Why a demand could not run even if its tenant held nothing. */
export function beyondQuota(quotas: Quotas, { tenant, slots }: Demand): string | undefined {
  const quota = quotaOf(quotas, tenant) ?? Infinity;
  if (slots <= quota) return undefined;
  return `A request for ${slots} ${slots === 1 ? "slot" : "slots"} can never fit: the quota of tenant ${tenant} is ${quota}.`;
}

/** Why a demand must wait until its tenant gives some slots back. */
export function atQuota(
  quotas: Quotas,
  { tenant, slots }: Demand,
  held: number,
): string | undefined {
  const quota = quotaOf(quotas, tenant) ?? Infinity;
  if (held + slots <= quota) return undefined;
  return `Waiting for the quota of tenant ${tenant}: it holds ${held} of its ${quota} slots.`;
}
