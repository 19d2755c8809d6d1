// The components that several views share.

/** @import { VirtualNode } from "./dom.js" */
/** @import { SessionSnapshot, StatusWarning } from "./types.js" */
import { createElement, createTag } from "./dom.js";
import { NO_VALUE, formatInteger, formatTokens } from "./format.js";

/**
 * A table column: its heading, the CSS classes of its cells, and a function that renders a cell.
 * @template Row
 * @typedef {[string, string, (row: Row) => VirtualNode | VirtualNode[]]} TableColumn
 */

/**
 * @template Row
 * @param {string} label The table's accessible name.
 * @param {TableColumn<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => { key: string, colorClass?: string }} describeRow
 */
export function renderTable(label, columns, rows, describeRow) {
  const headings = columns.map(([title, classes]) =>
    createElement(`th.${classes}`, { scope: "col" }, title),
  );
  const bodyRows = rows.map((row) => {
    const { key, colorClass } = describeRow(row);
    const cells = columns.map(([, classes, renderCell]) =>
      createTag(`td.${classes}`, renderCell(row)),
    );
    return createElement("tr", { "data-key": key, class: colorClass }, cells);
  });
  const head = createTag("thead", createTag("tr", headings));
  const body = createTag("tbody", bodyRows);
  return createTag("div.card.wide", createElement("table", { "aria-label": label }, head, body));
}

/** @param {string} sessionId */
export function getSessionUrl(sessionId) {
  return `#/sessions/${encodeURIComponent(sessionId)}`;
}

/**
 * Renders `text`, which its cell may truncate, with `tooltip` on hover.
 * @param {string} text
 * @param {string} tooltip
 */
export function renderWithTooltip(text, tooltip = text) {
  return createElement("span", { title: tooltip }, text);
}

/**
 * @param {string} colorClass
 * @param {string} text
 */
export function renderBadge(colorClass, text) {
  return createTag(`span.badge.${colorClass}`, text);
}

/**
 * Renders the card that replaces a view without content.
 * @param {string} title
 * @param {...VirtualNode} hint
 */
export function renderEmptyState(title, ...hint) {
  return createTag("div.card.empty", createTag("h2", title), createTag("p", hint));
}

/** @param {[string, VirtualNode][]} properties Pairs of a name and a value. */
export function renderProperties(properties) {
  const items = properties.map(([name, value]) =>
    createTag("div", createTag("dt", name), createTag("dd", value)),
  );
  return createTag("dl.properties", items);
}

/**
 * Renders a container that stays scrolled to its end until the user scrolls it.
 * @param {string} label The container's accessible name.
 * @param {VirtualNode[]} children
 */
export function renderAutoScroll(label, children) {
  const attributes = { tabindex: 0, role: "group", "aria-label": label };
  return createElement("div.auto-scroll", attributes, createTag("div", children));
}

/** @param {SessionSnapshot} session */
export function renderActivity({ state, activity }) {
  return createTag(`span.state.${state}`, renderWithTooltip(activity));
}

/**
 * Renders the used context tokens, with a meter if the window's size is known.
 * @param {SessionSnapshot} session
 */
export function renderContextUsage({ context_used: usedTokens, context_size: windowTokens }) {
  if (!usedTokens) return NO_VALUE;
  if (!windowTokens) return formatTokens(usedTokens);
  const ratio = Math.min(1, usedTokens / windowTokens);
  const fill = createElement("rect", { width: `${Math.max(3, 100 * ratio)}%`, height: "100%" });
  const colorClass = ratio > 0.8 ? "warning" : "";
  const meter = createElement(`svg.meter.${colorClass}`, { "aria-hidden": "true" }, fill);
  const title = `${formatInteger(usedTokens)} of ${formatInteger(windowTokens)} tokens`;
  return createElement("span", { title }, formatTokens(usedTokens), meter);
}

/** @param {number[]} tokenCounts Output tokens in each of the last seconds, oldest first. */
export function renderThroughputChart(tokenCounts) {
  const peak = Math.max(0, ...tokenCounts);
  const width = tokenCounts.length - 1;
  const points = tokenCounts.map(
    (count, x) => `${x},${(98 - (94 * count) / (peak || 1)).toFixed(1)}`,
  );
  const label = `Tokens a second over the last minute, at most ${formatInteger(peak)}`;
  return createElement(
    "svg.chart",
    { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    createElement("path.area", { d: `M0,100L${points.join("L")}L${width},100Z` }),
    createElement("path.line", { d: `M${points.join("L")}` }),
  );
}

/**
 * Renders `warnings` followed by `moreLink`, or nothing if there are no warnings.
 * @param {StatusWarning[]} warnings
 * @param {VirtualNode} moreLink
 */
export function renderWarningList(warnings, moreLink = null) {
  if (warnings.length === 0) return null;
  const items = warnings.map(({ name, severity, subject, session, message }) =>
    createElement(
      "li",
      { "data-key": `${name} ${session ?? subject}` },
      createTag("span", renderBadge(severity, name)),
      session
        ? createElement("a.subject", { href: getSessionUrl(session) }, subject)
        : createTag("span.subject", subject),
      createTag("span", message),
    ),
  );
  return createTag("ul.card.warnings", items, moreLink && createTag("li.more", moreLink));
}
