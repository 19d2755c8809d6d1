// Subscribes to the daemon's event stream, and renders the view that the URL's fragment selects.

/** @import { VirtualNode } from "./dom.js" */
/** @import { LogLine, SessionDetail, StatusSnapshot, SessionTranscript } from "./types.js" */
import { renderEmptyState } from "./components.js";
import { renderSession, renderStoredTurn } from "./detail.js";
import { createElement, createTag, patchChildren } from "./dom.js";
import {
  renderLog,
  renderModels,
  renderServers,
  renderSessions,
  renderTurns,
  renderWarnings,
} from "./lists.js";
import { renderFooter, renderTiles, renderTopWarnings } from "./summary.js";

/**
 * The data of the current view: the latest payload of each server-sent event, and a stored turn.
 * @typedef {object} ViewData
 * @property {StatusSnapshot} [status]
 * @property {SessionDetail | null} [session]
 * @property {LogLine[]} [log]
 * @property {SessionTranscript} [turn]
 * @property {string} [failure]
 */

const MAX_ROWS = 200;
const LOG_LINE_COUNT = 500;
const TAB_TITLES = {
  sessions: "Sessions",
  servers: "MCP servers",
  models: "Models",
  turns: "Turns",
  log: "Log",
  warnings: "Warnings",
};
/** The colour class and the text of each state of the event stream. */
const CONNECTION_STATES = {
  live: ["streaming", "Live"],
  paused: ["idle", "Paused"],
  disconnected: ["retry", "The daemon is unreachable; reconnecting"],
  rejected: ["slow_client", "Unauthorized; run “baleen web” for a new address"],
};

const token = new URLSearchParams(location.search).get("token") ?? "";
const filterInput = getElement("filter", HTMLInputElement);
const sortSelect = getElement("sort", HTMLSelectElement);
const pauseButton = getElement("pause", HTMLButtonElement);
const shortcutsPopover = getElement("shortcuts", HTMLElement);

/** @type {ViewData} */
let viewData = {};
/** @type {EventSource | undefined} */
let eventSource;
let isPaused = false;

/**
 * Returns the element with `id`, and throws unless it is an instance of `type`.
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
function getElement(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${type.name} with id "${id}"`);
}

/** Parses the URL's fragment, `#/TAB/SESSION_ID/FIRST_MESSAGE`. */
function parseRoute() {
  const [, tab = "", sessionId = "", firstMessage = "0"] = location.hash.split("/");
  return {
    tab: Object.hasOwn(TAB_TITLES, tab) ? tab : "sessions",
    sessionId: decodeURIComponent(sessionId),
    firstMessage,
  };
}

/** Replaces the event stream with one that sends only the data of the current view. */
function subscribeToEvents() {
  const { tab, sessionId } = parseRoute();
  const query = new URLSearchParams({
    token,
    limit: String(MAX_ROWS),
    filter: filterInput.value,
    sort: sortSelect.value,
    fold: "true",
  });
  if (tab === "sessions" && sessionId) query.set("session", sessionId);
  if (tab === "log") query.set("lines", String(LOG_LINE_COUNT));
  eventSource?.close();
  eventSource = new EventSource(`/api/events?${query}`);
  for (const name of ["status", "session", "log", "failure"]) {
    // A new view or filter needs its first frame even while the page is paused.
    let isFirstFrame = true;
    eventSource.addEventListener(name, ({ data }) => {
      if (isPaused && !isFirstFrame) return;
      isFirstFrame = false;
      // A failure belongs to the one query besides `status`, so that query's next event clears it.
      if (name !== "status") delete viewData.failure;
      Object.assign(viewData, { [name]: name === "failure" ? data : JSON.parse(data) });
      renderPage();
    });
  }
  eventSource.addEventListener("open", () => showConnectionState(isPaused ? "paused" : "live"));
  eventSource.addEventListener("error", () => {
    const isClosed = eventSource?.readyState === EventSource.CLOSED;
    showConnectionState(isClosed ? "rejected" : "disconnected");
  });
}

/** @param {keyof typeof CONNECTION_STATES} state */
function showConnectionState(state) {
  const [colorClass, text] = CONNECTION_STATES[state];
  patchElementById("connection", [createTag(`span.state.${colorClass}`, text)]);
  document.body.classList.toggle("stale", state === "disconnected" || state === "rejected");
}

/**
 * Fetches the messages of one stored turn, following the transcript's pagination.
 * @param {string} sessionId
 * @param {string} from The index of the first message to fetch.
 * @param {SessionTranscript["messages"]} previousMessages The turn's messages from earlier pages.
 * @returns {Promise<SessionTranscript>}
 */
async function fetchTurn(sessionId, from, previousMessages = []) {
  const query = new URLSearchParams({ token, from });
  const response = await fetch(`/api/transcripts/${encodeURIComponent(sessionId)}?${query}`);
  if (!response.ok) throw new Error(await response.text());
  /** @type {SessionTranscript} */
  const page = await response.json();
  const allMessages = [...previousMessages, ...page.messages];
  const messages = allMessages.filter((message) => message.turn === allMessages[0].turn);
  const hasMore = page.next !== null && messages.length === allMessages.length;
  return hasMore ? fetchTurn(sessionId, String(page.next), messages) : { ...page, messages };
}

function handleNavigation() {
  const { tab, sessionId, firstMessage } = parseRoute();
  // A response that arrives after the next navigation updates an object that is no longer rendered.
  /** @type {ViewData} */
  const data = { status: viewData.status };
  viewData = data;
  if (tab === "turns" && sessionId) {
    fetchTurn(sessionId, firstMessage)
      .then(
        (turn) => (data.turn = turn),
        (error) => (data.failure = error.message),
      )
      .then(renderPage);
  }
  subscribeToEvents();
  renderPage();
}

/**
 * @param {StatusSnapshot} status
 * @returns {VirtualNode[]}
 */
function renderView(status) {
  const { tab, sessionId } = parseRoute();
  const { failure, log, session, turn } = viewData;
  if (failure) return [renderEmptyState("Cannot load this view", failure)];
  switch (tab) {
    case "servers":
      return renderServers(status);
    case "models":
      return renderModels(status);
    case "warnings":
      return renderWarnings(status);
    case "log":
      return log ? renderLog(log) : [];
    case "turns":
      if (!sessionId) return renderTurns(status);
      return turn ? renderStoredTurn(turn) : [];
    default:
      if (!sessionId) return renderSessions(status);
      return session === undefined ? [] : renderSession(session);
  }
}

/**
 * @param {string} currentTab
 * @param {number} warningCount
 */
function renderTabs(currentTab, warningCount) {
  const countText = warningCount < MAX_ROWS ? String(warningCount) : `${MAX_ROWS}+`;
  return Object.entries(TAB_TITLES).map(([tab, title]) => {
    const count = tab === "warnings" && warningCount > 0 && createTag("span.count", countText);
    const attributes = { href: `#/${tab}`, "aria-current": tab === currentTab ? "page" : undefined };
    return createElement("a", attributes, title, count);
  });
}

function renderPage() {
  const { status } = viewData;
  if (!status) return;
  const attentionCount = status.totals.need_attention;
  document.title = attentionCount ? `(${attentionCount}) Baleen` : "Baleen";
  if (document.hidden) return;

  const { tab, sessionId } = parseRoute();
  const isOverview = tab === "sessions" && !sessionId;
  const summary = sessionId ? [] : [renderTiles(status), isOverview && renderTopWarnings(status)];
  const view = createElement("div", { "data-key": location.hash }, renderView(status));
  patchElementById("tabs", renderTabs(tab, status.warnings.length));
  patchElementById("summary", summary);
  getElement("controls", HTMLElement).hidden = !isOverview || status.totals.sessions === 0;
  patchElementById("view", [view]);
  patchElementById("daemon", renderFooter(status));
}

/**
 * @param {string} id
 * @param {VirtualNode[]} children
 */
function patchElementById(id, children) {
  patchChildren(getElement(id, HTMLElement), children);
}

/** @param {number} offset The number of rows to move by; negative moves up. */
function moveFocus(offset) {
  const rows = [...document.querySelectorAll("#view a.row, #view a.subject, #view summary")];
  const focusedIndex = rows.findIndex((row) => row === document.activeElement);
  const nextRow = rows[Math.max(0, focusedIndex + offset)];
  if (nextRow instanceof HTMLElement) nextRow.focus();
}

function selectNextSortOrder() {
  sortSelect.selectedIndex = (sortSelect.selectedIndex + 1) % sortSelect.length;
  subscribeToEvents();
}

/**
 * Returns the action that is bound to the key of `event`, if any.
 * @param {KeyboardEvent} event
 * @returns {(() => unknown) | undefined}
 */
function findShortcutAction({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || target === sortSelect) return undefined;
  if (target === filterInput) {
    return { Escape: () => filterInput.blur(), Enter: () => moveFocus(1) }[key];
  }
  if (key === "Escape" && shortcutsPopover.matches(":popover-open")) return undefined;
  const tab = Object.keys(TAB_TITLES)[Number(key) - 1];
  if (tab) return () => (location.hash = `#/${tab}`);
  return {
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    p: () => pauseButton.click(),
    o: selectNextSortOrder,
    "/": () => filterInput.focus(),
    "?": () => shortcutsPopover.togglePopover(),
    Escape: () => (location.hash = `#/${parseRoute().tab}`),
  }[key];
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const action = findShortcutAction(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function togglePause() {
  isPaused = !isPaused;
  pauseButton.textContent = isPaused ? "Resume" : "Pause";
  if (eventSource?.readyState === EventSource.OPEN) {
    showConnectionState(isPaused ? "paused" : "live");
  }
}

document.addEventListener("keydown", handleKeyDown);
document.addEventListener("visibilitychange", renderPage);
pauseButton.addEventListener("click", togglePause);
filterInput.addEventListener("input", subscribeToEvents);
sortSelect.addEventListener("change", subscribeToEvents);
window.addEventListener("hashchange", handleNavigation);
handleNavigation();
