/** The one tenant whose leases and runs a caller may reach, or null for every tenant's. */
export type Scope = string | null;
