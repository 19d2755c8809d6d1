// Usage: browser.mjs CHROMIUM URL MARKUP TIMEOUT_MS
//
// Follows the turn of browser.rs on the status page, using only the keyboard, and prints the name of
// each step that browser.rs is to perform.
import assert from "node:assert/strict";
import process from "node:process";
import { chromium } from "playwright-core";

const [executablePath, url, markup, timeoutMs] = process.argv.slice(2);
const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage({ colorScheme: "light" });
page.setDefaultTimeout(Number(timeoutMs));

const errors = [];
const origins = new Set();
page.on("pageerror", (error) => errors.push(error.message));
page.on("dialog", (dialog) => errors.push(dialog.message()));
page.on("request", (request) => origins.add(new URL(request.url()).origin));

const requestStep = (step) => process.stdout.write(`${step}\n`);
const getBackground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

/** Waits for `selector` to contain `text`, and asserts that the markup created no element. */
async function waitForText(selector, text) {
  await page.locator(selector, { hasText: text }).first().waitFor();
  assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
}

async function pressKeys(...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

try {
  await page.goto(url);
  await waitForText("h2", "No client is connected");
  const lightBackground = await getBackground();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await getBackground(), lightBackground);

  requestStep("start a turn");
  await waitForText("td.client", markup);
  await waitForText("td.activity", "answering");
  await pressKeys("/", "z", "z");
  await waitForText("h2", "No session matches");
  await pressKeys("Backspace", "Backspace", "Escape");
  await waitForText("a.row", "Find whales");
  await pressKeys("j", "Enter");
  await waitForText(".entry-thought", markup);
  await waitForText(".entry-text", markup);

  requestStep("finish the turn");
  await waitForText(".entry-text", "That is all.");
  await waitForText("summary", markup);
  await waitForText(".waterfall .span:has(rect.tool)", "fx__echo");
  await waitForText(".turn h3", "finished");
  for (const [key, selector, text] of [
    ["2", "td.client", "fx"],
    ["3", ".model-card:has(svg.chart)", "deepseek-flash"],
    ["5", ".log p", markup],
    ["6", "h2", "No warnings"],
    ["4", "a.row", "Find whales"],
  ]) {
    await pressKeys(key);
    await waitForText(selector, text);
  }
  await pressKeys("j", "Enter");
  await waitForText(".card.conversation .entry-text", markup);

  requestStep("stop the daemon");
  await waitForText("#connection", "reconnecting");
  requestStep("start the daemon");
  await waitForText("#connection", "Live");

  assert.deepEqual(errors, []);
  assert.deepEqual([...origins], [new URL(url).origin]);
  assert.equal(await page.title(), "Baleen");
} catch (error) {
  process.stderr.write(`The page shows:\n${await page.locator("body").innerText()}\n`);
  throw error;
} finally {
  await browser.close();
}
