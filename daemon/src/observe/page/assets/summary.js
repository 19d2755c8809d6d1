// The parts around every view: the tiles with the daemon's totals, the top warnings and the footer.

/** @import { StatusSnapshot } from "./types.js" */
import { renderThroughputChart, renderWarningList } from "./components.js";
import { createElement, createTag } from "./dom.js";
import {
  formatAge,
  formatBytes,
  formatCacheHitRate,
  formatCost,
  formatInteger,
  formatTokens,
  pluralizeCount,
} from "./format.js";

/** More warnings above the session table would push it off the screen. */
const MAX_TOP_WARNINGS = 3;

/** @param {StatusSnapshot} snapshot */
export function renderTiles({ totals }) {
  const { need_attention: attentionCount, usage } = totals;
  const clients = pluralizeCount(totals.connections, "client");
  const progress = totals.queued
    ? `${formatInteger(totals.queued)} queued`
    : `${pluralizeCount(totals.turns, "turn")} done`;
  const costSinceStart = totals.cost === null ? "nothing" : formatCost(totals.cost);
  return createTag(
    "div.tiles",
    renderTile(
      "Need attention",
      formatInteger(attentionCount),
      `of ${pluralizeCount(totals.sessions, "session")}`,
      attentionCount ? "alert" : "",
    ),
    renderTile("Busy", formatInteger(totals.busy), `${clients}, ${progress}`),
    createTag(
      "div.card.tile.graph",
      renderTileText(
        "Tokens a second",
        formatInteger(totals.tokens_per_second),
        `${formatTokens(usage.completion)} written`,
      ),
      renderThroughputChart(totals.throughput),
    ),
    renderTile(
      "Cache hits",
      formatCacheHitRate(totals),
      `of ${formatTokens(usage.prompt)} tokens read`,
    ),
    renderTile("Cost today", formatCost(totals.cost_today), `${costSinceStart} since the start`),
  );
}

/** @param {StatusSnapshot} snapshot */
export function renderTopWarnings({ warnings }) {
  const hasMore = warnings.length > MAX_TOP_WARNINGS;
  const moreLink = hasMore && createElement("a", { href: "#/warnings" }, "All warnings");
  return renderWarningList(warnings.slice(0, MAX_TOP_WARNINGS), moreLink);
}

/** @param {StatusSnapshot} snapshot */
export function renderFooter({ daemon }) {
  const fields = [
    `Baleen ${daemon.version}`,
    `pid ${daemon.pid}`,
    `up ${formatAge(daemon.uptime_ms)}`,
    `memory ${formatBytes(daemon.memory_bytes)}`,
    `descriptors ${formatInteger(daemon.open_descriptors)}`,
    `tasks ${formatInteger(daemon.live_tasks)}`,
    `store ${formatBytes(daemon.store_bytes)}`,
  ];
  return fields.map((field) => createTag("span", field));
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} caption
 */
function renderTile(name, value, caption, colorClass = "") {
  return createTag(`div.card.tile.${colorClass}`, renderTileText(name, value, caption));
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} caption
 */
function renderTileText(name, value, caption) {
  return createTag("div", createTag("p", name), createTag("strong", value), createTag("p", caption));
}
