// Making elements, and bringing those on the screen up to date. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

// Children that are empty, null or false are left out.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter(Boolean));
  return made;
}

export function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  return node;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  made.append(...children.flat().filter(Boolean));
  return set(made, attributes);
}

// A keyed element stays the same element from one drawing to the next, wherever it moves among its siblings.
export const keyed = (key, node) => set(node, { "data-key": key });

export function search(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
}

export function link(className, query, ...children) {
  return set(element("a", className, ...children), { href: `?${search(query)}` });
}

export function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

export const inUse = (node) => node.contains(document.activeElement) || isSelected(node);

// Makes the children of `parent` like these, and touches only what differs. So the focus and open panels survive.
export function fill(parent, children) {
  const anchor = [...parent.querySelectorAll("[data-key]")].find(isBeingRead);
  const top = anchor?.getBoundingClientRect().top;
  patchChildren(parent, children.flat().filter(Boolean), true);
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function isBeingRead(node) {
  const { top, bottom } = node.getBoundingClientRect();
  const inmost = !node.querySelector("[data-key]");
  return inmost && bottom > 0 && top < innerHeight && (inUse(node) || node.querySelector("details[open]"));
}

function patchChildren(parent, children, mayPause) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]);
  const nodes = children.map((fresh) => {
    const old = spare.get(keyOf(fresh))?.shift();
    return old ? patch(old, fresh, mayPause) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = null;
  for (const node of nodes.reverse()) {
    const placed = node.parentNode === parent && (node.nextSibling === next || inUse(node)); // a move would end its use
    if (!placed) parent.insertBefore(node, next);
    next = node;
  }
}

// Selected text stands still and is marked as paused. But it goes at once if the state around it changes.
function patch(old, fresh, mayPause) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data === fresh.data) return old;
    if (mayPause && isSelected(old)) set(old.parentNode, { "data-paused": "" });
    else old.data = fresh.data;
    return old;
  }
  const sameState = old.getAttribute("class") === fresh.getAttribute("class");
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.model = fresh.model; // what a plot was drawn from
  patchChildren(old, [...fresh.childNodes], mayPause && sameState);
  return old;
}
