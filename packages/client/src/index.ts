export type { Peer } from "./http.ts";
