// Builds elements, and brings the page up to date by changing as little of it as possible.

const SVG = "http://www.w3.org/2000/svg";

/** `el("p.note", {id}, "text", child)`. Strings become text, never markup; empty children are left out. */
export function el(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, parts);
}

/** A `<details>` that the reader's choice keeps open or shut, until `isOpen` itself changes. */
export function fold(summary, body, isOpen = false) {
  return el("details", { open: isOpen, "data-opens": isOpen }, el("summary", summary), body);
}

function fill(node, classes, parts) {
  if (classes.length) node.classList.add(...classes);
  for (const part of parts.flat(Infinity).filter(Boolean)) {
    if (part.constructor !== Object) node.append(part);
    else for (const [name, value] of Object.entries(part)) setAttribute(node, name, value);
  }
  return node;
}

function setAttribute(node, name, value) {
  if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
}

/** Gives `parent` these children, keeping the nodes that it has, and so the selection, the focus and the scroll. */
export function update(parent, children) {
  const old = byKey(parent.childNodes);
  const wanted = byKey(children.flat(Infinity).filter(Boolean));
  for (const [key, node] of old) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const node = old.get(key) ?? fresh;
    if (node !== fresh) patch(node, fresh);
    // Moving a node would drop its selection and focus, so the others go around it.
    if (node !== fresh && isInUse(node)) while (next !== node) next = moveToEnd(next);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** A node's key is its id or `data-key`, else its tag and first class, numbered among its like. */
function byKey(nodes) {
  const keyed = new Map();
  const counts = new Map();
  for (const node of nodes) {
    const name = node.id || node.dataset?.key || `${node.nodeName}.${node.classList?.[0]}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    keyed.set(`${counts.get(name)} ${name}`, node);
  }
  return keyed;
}

function patch(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) return patchText(node, fresh.data);
  if (node.nodeName === "BUTTON") return; // may be saying "Copied"
  const keepsFold = node.dataset.opens === fresh.dataset.opens;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === node.getAttribute(name) || (name === "open" && keepsFold)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  update(node, [...fresh.childNodes]);
}

/** Replaces only the stretch that differs, so that a selection outlives "for 2 min" turning into "for 3 min". */
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shortest = Math.min(old.length, text.length);
  let head = 0;
  let tail = 0;
  while (head < shortest && old[head] === text[head]) head++;
  while (head + tail < shortest && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
}

function moveToEnd(node) {
  const next = node.nextSibling;
  node.parentNode.append(node);
  return next;
}
