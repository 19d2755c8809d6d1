// Formats numbers, times and paths for display.
//
// tests/number_formats.json specifies the number formats that this page shares with the terminal UI.

/** @import { TokenUsage } from "./types.js" */

/** The placeholder for a missing value. */
export const NO_VALUE = "–";

const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, {
  dateStyle: "short",
  timeStyle: "short",
});

/**
 * Formats `value` with thousands separators.
 * @param {number | null} value
 */
export function formatInteger(value) {
  return value === null ? NO_VALUE : integerFormat.format(value);
}

/**
 * Formats `count` with `noun`, such as `1 session` or `2 sessions`.
 * @param {number} count
 * @param {string} noun
 */
export function pluralizeCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} count */
export function formatTokens(count) {
  return formatScaled(count, 1000, ["", "k", "M", "G"]);
}

/** @param {number} tokensPerSecond */
export function formatRate(tokensPerSecond) {
  return tokensPerSecond < 0.5 ? NO_VALUE : formatTokens(Math.round(tokensPerSecond));
}

/** @param {number | null} count */
export function formatBytes(count) {
  return count === null ? NO_VALUE : formatScaled(count, 1024, [" B", " KiB", " MiB", " GiB"]);
}

/** @param {number | null} ratio A value from 0 to 1. */
export function formatPercent(ratio) {
  return ratio === null ? NO_VALUE : `${formatFixed(ratio * 100, 0)}%`;
}

/** @param {{ usage: TokenUsage }} row */
export function formatCacheHitRate({ usage }) {
  return formatPercent(usage.prompt ? usage.cached / usage.prompt : null);
}

/** @param {number | null} dollars */
export function formatCost(dollars) {
  if (dollars === null) return NO_VALUE;
  if (dollars <= 0) return "$0";
  if (dollars < 0.0001) return "<$0.0001";
  return `$${formatFixed(dollars, dollars < 1 ? 4 : 2)}`;
}

/**
 * Formats a measured duration, with sub-second precision below 10 seconds.
 * @param {number | null} milliseconds
 */
export function formatDuration(milliseconds) {
  if (milliseconds === null) return NO_VALUE;
  if (milliseconds < 1000) return `${Math.floor(milliseconds)}ms`;
  if (milliseconds < 10_000) return `${(Math.floor(milliseconds / 100) / 10).toFixed(1)}s`;
  return formatAge(milliseconds);
}

/**
 * Formats a duration that is still increasing, without sub-second digits that would flicker.
 * @param {number} milliseconds
 */
export function formatAge(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  if (days) return `${days}d${padTwoDigits(hours % 24)}h`;
  if (hours) return `${hours}h${padTwoDigits(minutes % 60)}m`;
  if (minutes) return `${minutes}m${padTwoDigits(seconds % 60)}s`;
  return `${seconds}s`;
}

/**
 * Formats `timestamp` as local time, with the date unless it is today.
 * @param {number} timestamp Unix time in milliseconds.
 */
export function formatTimestamp(timestamp) {
  const isToday = new Date(timestamp).toDateString() === new Date().toDateString();
  return (isToday ? timeFormat : dateTimeFormat).format(timestamp);
}

/**
 * Shortens `path` to its last two components, which identify a project better than its first.
 * @param {string} path
 */
export function shortenPath(path) {
  const components = path.split(/[/\\]/).filter(Boolean);
  return components.length > 2 ? `…/${components.slice(-2).join("/")}` : path;
}

/**
 * Formats `count` in the first of `units` in which it has at most three integer digits.
 * @param {number} count
 * @param {number} base The factor between two consecutive units.
 * @param {string[]} units
 */
function formatScaled(count, base, units) {
  let value = count;
  let unitIndex = 0;
  while (value >= 999.5 && unitIndex + 1 < units.length) {
    value /= base;
    unitIndex += 1;
  }
  const decimals = unitIndex > 0 && value < 99.95 ? 1 : 0;
  return formatFixed(value, decimals) + units[unitIndex];
}

/**
 * Formats `value` with `decimals` digits, and rounds an exact tie to even, as Rust does.
 * @param {number} value
 * @param {number} decimals
 */
function formatFixed(value, decimals) {
  // A binary float is an exact tie only if it is an odd multiple of 2^-(decimals + 1).
  const isTie = (value * 2 ** (decimals + 1)) % 2 === 1;
  if (!isTie) return value.toFixed(decimals);
  const scale = 10 ** decimals;
  return ((2 * Math.round((value * scale) / 2)) / scale).toFixed(decimals);
}

/** @param {number} value */
function padTwoDigits(value) {
  return String(value).padStart(2, "0");
}
