// HTML in which text is escaped unless it is markup already. Models write much of that text.

export class Markup {
  constructor(readonly text: string) {}
}

export type Content = Markup | string | number | false | undefined | readonly Content[];

function render(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (typeof content === "object") return content.map(render).join("");
  if (content === false || content === undefined) return "";
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(parts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(parts.map((part, i) => part + render(values[i])).join(""));
}

export function table(head: readonly string[], rows: readonly (readonly Content[])[]): Markup {
  const lines = rows.map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>\n`);
  return html`<div class="scroll"><table><tr>${head.map((name) => html`<th>${name}</th>`)}</tr>\n${lines}</table></div>`;
}

export const fixed = (value: number | null | undefined): string => value?.toFixed(3) ?? "–";

export const signed = (value: number): string => `${value > 0 ? "+" : ""}${value.toFixed(3)}`;
