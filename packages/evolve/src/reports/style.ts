import { Markup } from "./markup.ts";

export const STYLE = new Markup(`
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --rule: #d8dee4; --page: #fff;
  --blue: #0b62c4; --amber: #b35c00; --good: #16793a; --bad: #c4222d; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --soft: #9aa4af; --rule: #30363d; --page: #0f1318;
    --blue: #62aaff; --amber: #f0a44a; --good: #4cc76a; --bad: #ff7b72; }
}
body { max-width: 860px; margin: 2rem auto; padding: 0 1rem; font: 15px/1.5 system-ui, sans-serif;
  color: var(--ink); background: var(--page); }
h1, p, h4, summary { overflow-wrap: anywhere; }
h1 { margin-bottom: 0; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid var(--rule); }
h4 { margin: .8rem 0 .2rem; font-family: ui-monospace, monospace; }
.note, .neutral, .hunk, .s2, th { color: var(--soft); }
.s0 { color: var(--blue); } .s1 { color: var(--amber); }
.beneficial { color: var(--good); } .harmful { color: var(--bad); }
.alert { padding: .5rem .8rem; border-left: 4px solid var(--amber); background: #f0a44a22; }
.scroll, figure { overflow-x: auto; margin: 1rem 0; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .5rem; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--rule); }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
figcaption { font-weight: 600; } figcaption span { margin-left: 1rem; font-weight: 400; white-space: nowrap; }
svg { min-width: 620px; font-size: 12px; text-anchor: middle; }
text { fill: var(--soft); } circle { fill: currentColor; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; }
.s1 polyline { stroke-dasharray: 7 4; } .s2 polyline { stroke-dasharray: 2 4; }
.grid { stroke: var(--rule); } .zero { stroke: var(--soft); }
details { padding: .4rem 0; border-bottom: 1px solid var(--rule); } summary { cursor: pointer; }
pre { margin: 0; font-size: 13px; white-space: pre-wrap; overflow-wrap: anywhere; }
pre span { display: block; padding: 0 .4rem; }
.added { background: #2ea04326; } .removed { background: #f8514926; }
`);
