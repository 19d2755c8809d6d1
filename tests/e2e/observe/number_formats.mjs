// Usage: number_formats.mjs FORMAT_MODULE TABLE
//
// Checks the page's format functions against TABLE, which maps each format to [input, expected] pairs.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import process from "node:process";
import { pathToFileURL } from "node:url";

const [modulePath, tablePath] = process.argv.slice(2);
const format = await import(pathToFileURL(modulePath).href);
const table = JSON.parse(await readFile(tablePath, "utf8"));

const formatters = {
  duration: format.formatDuration,
  age: format.formatAge,
  tokens: format.formatTokens,
  bytes: format.formatBytes,
  cost: format.formatCost,
  percent: format.formatPercent,
  rate: format.formatRate,
};

assert.deepEqual(Object.keys(table), Object.keys(formatters));
for (const [name, cases] of Object.entries(table)) {
  const actual = cases.map(([input]) => [input, formatters[name](input)]);
  assert.deepEqual({ [name]: actual }, { [name]: cases });
}
