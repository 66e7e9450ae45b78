import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
} from "chart.js";
import { type ReactNode, useEffect, useRef, useSyncExternalStore } from "react";

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Legend, Tooltip);
Chart.register(LineController, LineElement, PointElement);

export interface PlotProps {
  /** Bars lie on their side. */
  type: "line" | "bar";
  title: string;
  labels: string[];
  /** Each colour names a variable of the style sheet. */
  series: { name: string; values: number[]; colours: string[] }[];
}

const dark = matchMedia("(prefers-color-scheme: dark)");

function onScheme(onChange: () => void): () => void {
  dark.addEventListener("change", onChange);
  return () => dark.removeEventListener("change", onChange);
}

const colourOf = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function Plot({ type, title, labels, series }: PlotProps): ReactNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const chart = useRef<Chart>(undefined);
  useSyncExternalStore(onScheme, () => dark.matches);

  useEffect(() => {
    if (canvas.current) chart.current = new Chart(canvas.current, { type, data: { datasets: [] } });
    return () => chart.current?.destroy();
  }, [type]);

  useEffect(() => {
    if (!chart.current) return;
    const isLine = type === "line";
    const color = colourOf("muted");
    const amounts = {
      beginAtZero: true,
      ticks: { color, precision: isLine ? 0 : undefined },
      grid: { color: colourOf("line") },
      title: { display: true, text: title, color },
    };
    const names = { ticks: { color, maxTicksLimit: 8, maxRotation: 0 }, grid: { display: false } };
    chart.current.data = {
      labels,
      datasets: series.map(({ name, values, colours }) => ({
        label: name,
        data: values,
        backgroundColor: colours.map(colourOf),
        borderColor: colours.map(colourOf),
        borderWidth: isLine ? 2 : 0,
        pointRadius: values.length === 1 ? 3 : 0,
        maxBarThickness: 22,
      })),
    };
    chart.current.options = {
      animation: false,
      maintainAspectRatio: false,
      indexAxis: isLine ? "x" : "y",
      interaction: { mode: "index", axis: isLine ? "x" : "y", intersect: false },
      plugins: { legend: { display: series.length > 1, labels: { color, boxHeight: 2 } } },
      scales: isLine ? { x: names, y: amounts } : { x: amounts, y: names },
    };
    chart.current.update();
  });

  return (
    <div className="plot">
      <canvas ref={canvas} role="img" aria-label={title} />
    </div>
  );
}
