// Charts as inline SVG. A mark's <title> is its tooltip.
import type { PairedGain } from "../metrics/gains.ts";
import { html, type Markup, signed } from "./markup.ts";

const WIDTH = 860;
const PLOT = { left: 56, right: WIDTH - 20, top: 12, bottom: 232 };
const ROW_HEIGHT = 30;
const LABEL_WIDTH = 220;
const MAX_LABEL_CHARACTERS = 30;

export interface Series {
  name: string;
  points: { x: number; y: number }[];
}

interface Axis {
  ticks: number[];
  at(value: number): number;
}

/** From round numbers that span `values`, onto the pixels `from` to `to`. */
function axis(values: readonly number[], from: number, to: number, leastStep = 0): Axis {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = Math.max((most - least) / 6, leastStep) || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => unit * factor >= rough) ?? 10);
  const first = Math.floor(least / step);
  const steps = Math.max(1, Math.ceil(most / step) - first);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, i) => (first + i) * step),
    at: (value) => Number((from + ((value / step - first) / steps) * (to - from)).toFixed(1)),
  };
}

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** A series has the colour and the dashes of its place in the list. The y axis spans `covers` too. */
export function lineChart(title: string, series: readonly Series[], covers: number[]): Markup {
  const points = series.flatMap((each) => each.points);
  const x = axis([0, ...points.map((point) => point.x)], PLOT.left, PLOT.right, 1);
  const y = axis([...covers, ...points.map((point) => point.y)], PLOT.bottom, PLOT.top);
  const grid = y.ticks.map(
    (tick) => html`<path class="grid" d="M${PLOT.left} ${y.at(tick)}H${PLOT.right}"/>
<text x="${PLOT.left - 8}" y="${y.at(tick) + 4}" text-anchor="end">${short.format(tick)}</text>`,
  );
  const labels = x.ticks.map(
    (tick) => html`<text x="${x.at(tick)}" y="${PLOT.bottom + 20}">${tick}</text>`,
  );
  const lines = series.map(({ name, points }, i) => {
    const dots = points.map(
      (point) =>
        html`<circle cx="${x.at(point.x)}" cy="${y.at(point.y)}" r="${5 - i}"><title>${name}, batch ${point.x}: ${short.format(point.y)}</title></circle>`,
    );
    const path = points.map((point) => `${x.at(point.x)},${y.at(point.y)}`).join(" ");
    return html`<g class="s${i}"><polyline points="${path}"/>${dots}</g>\n`;
  });
  const legend = series.map(
    ({ name, points }, i) => points.length > 0 && html`<span class="s${i}">● ${name}</span>`,
  );
  return html`<figure><figcaption>${title}${legend}</figcaption>
<svg role="img" aria-label="${title}" viewBox="0 0 ${WIDTH} ${PLOT.bottom + 44}">${grid}${labels}
<text x="${(PLOT.left + PLOT.right) / 2}" y="${PLOT.bottom + 40}">Batches trained on</text>
${lines}</svg></figure>`;
}

/** A gain is coloured only if its interval leaves out 0. */
export function gainChart(title: string, gains: Record<string, PairedGain>): Markup {
  const rows = Object.entries(gains);
  const bottom = rows.length * ROW_HEIGHT;
  const x = axis([0, ...rows.flatMap(([, { low, high }]) => [low, high])], LABEL_WIDTH, PLOT.right);
  const grid = x.ticks.map(
    (tick) => html`<path class="${tick === 0 ? "zero" : "grid"}" d="M${x.at(tick)} 0V${bottom}"/>
<text x="${x.at(tick)}" y="${bottom + 16}">${short.format(tick)}</text>`,
  );
  const marks = rows.map(([name, { gain, low, high }], i) => {
    const y = (i + 0.5) * ROW_HEIGHT;
    const tone = low > 0 ? "beneficial" : high < 0 ? "harmful" : "neutral";
    return html`<text x="${LABEL_WIDTH - 12}" y="${y + 4}" text-anchor="end">${name.slice(0, MAX_LABEL_CHARACTERS)}</text>
<g class="${tone}"><title>${name}: ${signed(gain)}</title><polyline points="${x.at(low)},${y} ${x.at(high)},${y}"/><circle cx="${x.at(gain)}" cy="${y}" r="5"/></g>\n`;
  });
  return html`<figure><figcaption>${title}</figcaption>
<svg role="img" aria-label="${title}" viewBox="0 0 ${WIDTH} ${bottom + 24}">${grid}${marks}</svg></figure>`;
}
