// A minimal virtual DOM: elements are described as plain objects and reconciled with the document.
//
// A string only ever becomes a text node, so model output cannot inject markup. Elements are reused,
// which preserves focus, selection, scroll position and open `details` across frames.

/** @typedef {Record<string, string | number | undefined>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: VirtualNode[] }} VirtualElement */
/** @typedef {VirtualElement | string | null | false} VirtualNode */

const SVG_TAGS = new Set(["svg", "rect", "path"]);

/**
 * The virtual element that each DOM node was last rendered from.
 * @type {WeakMap<Node, VirtualElement>}
 */
const renderedElements = new WeakMap();

/**
 * Creates a virtual element with attributes.
 * @param {string} selector A tag and its classes, as in `span.badge.error`.
 * @param {Attributes} attributes `data-key` identifies an element among siblings that are reordered.
 * @param {...(VirtualNode | VirtualNode[])} children
 * @returns {VirtualElement}
 */
export function createElement(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const className = classes.join(" ").trim() || undefined;
  return { tag, attributes: { class: className, ...attributes }, children: children.flat() };
}

/**
 * Creates a virtual element without attributes.
 * @param {string} selector
 * @param {...(VirtualNode | VirtualNode[])} children
 */
export function createTag(selector, ...children) {
  return createElement(selector, {}, ...children);
}

/**
 * Updates the child nodes of `parent` to match `children`.
 * @param {Element} parent
 * @param {VirtualNode[]} children
 */
export function patchChildren(parent, children) {
  /** @type {Map<string, ChildNode[]>} */
  const unusedNodes = new Map();
  for (const node of parent.childNodes) {
    const key = getKey(renderedElements.get(node) ?? "");
    if (!unusedNodes.get(key)?.push(node)) unusedNodes.set(key, [node]);
  }
  const nodes = children.flatMap((child) =>
    child ? [patchNode(unusedNodes.get(getKey(child))?.shift(), child)] : [],
  );
  for (const node of [...unusedNodes.values()].flat()) node.remove();

  // Moving an element removes its focus, so the other nodes are moved around the focused one.
  const focusedIndex = nodes.findIndex((node) => node.contains(document.activeElement));
  let nextNode = parent.firstChild;
  for (const [index, node] of nodes.entries()) {
    if (node === nextNode || index === focusedIndex) nextNode = node.nextSibling;
    else parent.insertBefore(node, nextNode);
  }
}

/**
 * Returns the key by which `child` is matched with an existing DOM node.
 * @param {VirtualElement | string} child
 */
function getKey(child) {
  return typeof child === "string" ? "" : `${child.tag} ${child.attributes["data-key"]}`;
}

/**
 * Updates `oldNode`, or a new node if there is none, to match `child`.
 * @param {ChildNode | undefined} oldNode
 * @param {VirtualElement | string} child
 * @returns {ChildNode}
 */
function patchNode(oldNode, child) {
  if (typeof child === "string") {
    const text = oldNode instanceof Text ? oldNode : new Text();
    if (!child.startsWith(text.data)) text.data = child;
    else if (child !== text.data) text.appendData(child.slice(text.length));
    return text;
  }
  const namespace = `http://www.w3.org/${SVG_TAGS.has(child.tag) ? "2000/svg" : "1999/xhtml"}`;
  const node =
    oldNode instanceof Element ? oldNode : document.createElementNS(namespace, child.tag);
  const oldAttributes = renderedElements.get(node)?.attributes ?? {};
  for (const name of Object.keys({ ...oldAttributes, ...child.attributes })) {
    const value = child.attributes[name];
    if (value === oldAttributes[name]) continue;
    if (value === undefined) node.removeAttribute(name);
    else node.setAttribute(name, String(value));
  }
  renderedElements.set(node, child);
  patchChildren(node, child.children);
  return node;
}
