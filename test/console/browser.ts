import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { type Browser, chromium, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";

let browser: Browser;

beforeAll(async () => {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" });
  browser = await chromium.launch({
    executablePath: executablePath.trim(),
    args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"],
  });
});
afterAll(() => browser?.close());

/** The test fails if the page throws, or asks any other site for anything. */
export async function openPage(url: string): Promise<Page> {
  const page = await browser.newPage({ viewport: { width: 1280, height: 760 } });
  page.setDefaultTimeout(60_000);
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Security Policy/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(request.url());
  });
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export const textOf = (page: Page) => () => page.locator("main").innerText();

/** With SCREENSHOTS=FOLDER, saves the page there in light and dark. */
export async function screenshot(page: Page, name: string): Promise<void> {
  const folder = process.env.SCREENSHOTS;
  for (const colorScheme of folder ? (["dark", "light"] as const) : []) {
    await page.emulateMedia({ colorScheme });
    await page.evaluate("new Promise((go) => requestAnimationFrame(() => setTimeout(go, 100)))");
    await page.screenshot({
      path: join(`${folder}`, `${name}-${colorScheme}.png`),
      fullPage: true,
    });
  }
}
