// Headless Chromium, and what people do in it.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { axe, chromium } from "./packages.mjs";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Browser} Browser */

/** @returns {Promise<Browser>} */
export function startBrowser() {
  return chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    ],
  });
}

/**
 * A page with cookies of its own. What it violates of a content security policy is added to `violations`.
 * @param {Browser} browser
 * @param {string} baseURL
 * @param {string[]} violations
 * @returns {Promise<Page>}
 */
export async function newPage(browser, baseURL, violations) {
  const page = await browser.newPage({ baseURL });
  page.setDefaultTimeout(15_000);
  await page.exposeFunction("noteViolation", (violation) => violations.push(violation));
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) =>
      window.noteViolation(`${event.effectiveDirective} at ${event.documentURI}`),
    ),
  );
  return page;
}

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
export const button = (page, name) => page.getByRole("button", { name, exact: true });

/** @type {(page: Page) => Promise<string>} */
export const mainText = (page) => page.locator("main").innerText();

/** @type {(page: Page, selector: string) => Promise<string[]>} */
export const texts = async (page, selector) =>
  (await page.locator(selector).allInnerTexts()).map((text) => text.trim());

/**
 * Does something that leads to another page, and waits until that has loaded.
 * @type {(page: Page, act: () => Promise<unknown>) => Promise<unknown>}
 */
export const follow = (page, act) => Promise.all([page.waitForEvent("load"), act()]);

/** @type {(page: Page, name: string) => Promise<unknown>} */
export const press = (page, name) => follow(page, () => button(page, name).click());

/** @type {(page: Page, token: string, url?: string) => Promise<Page>} */
export async function signIn(page, token, url = "/console") {
  await page.goto(url);
  await page.getByLabel("token").fill(token);
  await press(page, "Sign in");
  return page;
}

/** @type {(page: Page, link: string) => Promise<string>} */
export async function download(page, button) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: button }).click()]);
  return text(await file.createReadStream());
}

/**
 * Posts a form that the page does not offer, with the session's real form key, so that only rights can stop it.
 * @type {(page: Page, url: string, fields: Record<string, string>) => Promise<import("playwright-core").APIResponse>}
 */
export async function post(page, url, fields) {
  const form_key = await page.locator("[name=form_key]").first().inputValue();
  return page.request.post(url, { form: { form_key, ...fields } });
}

/** @type {(page: Page, target: import("playwright-core").Locator) => Promise<void>} */
export async function tabTo(page, target) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    if (await target.evaluate((element) => element === document.activeElement)) return;
  }
  assert.fail(`Tab does not reach ${target}`);
}

/**
 * Where axe finds a breach of WCAG 2.1 AA, or the page scrolls sideways, on a phone or on a desktop.
 * @type {(page: Page) => Promise<string[]>}
 */
export async function barriers(page) {
  const [desktop, found] = [page.viewportSize(), []];
  await page.evaluate(axe.source);
  for (const size of [{ width: 320, height: 640 }, desktop]) {
    await page.setViewportSize(size);
    const faults = await page.evaluate(async () => {
      // Preloading fetches the style sheets, which the content security policy forbids.
      const options = { runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"], preload: false };
      const { violations } = await window.axe.run(options);
      const { scrollWidth, clientWidth } = document.documentElement;
      const breaches = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
      return scrollWidth > clientWidth ? [...breaches, `the page is ${scrollWidth} px wide`] : breaches;
    });
    found.push(...faults.map((fault) => `${page.url()} at ${size.width} px: ${fault}`));
  }
  return found;
}
