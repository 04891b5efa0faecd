// Makes a live tree equal to a fresh one while keeping its nodes, and with them the focus, the
// selection, scroll positions and whatever has been typed.

export function morph(live, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...live.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const named = new Map([...live.children].filter((child) => child.id).map((child) => [child.id, child]));

  let next = live.firstChild;
  for (const node of [...fresh.childNodes]) {
    const match = node.id ? named.get(node.id) : unnamedLike(node, next);
    if (match?.nodeName !== node.nodeName) {
      live.insertBefore(node, next);
      continue;
    }
    // Moving a node would blur it, so one that is in use stays, and what is in its way is made again.
    while (next !== match && (!next.id || inUse(match))) next = drop(next, named);
    if (next === match) next = match.nextSibling;
    else live.insertBefore(match, next);
    named.delete(match.id);
    update(match, node);
  }
  while (next) next = drop(next, named);
}

function inUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
}

// With no id, an element is known by its tag and its first class.
function unnamedLike(node, from) {
  if (node.nodeType === Node.TEXT_NODE) return from?.nodeType === Node.TEXT_NODE ? from : null;
  for (; from && !from.id; from = from.nextSibling) {
    if (from.nodeName === node.nodeName && from.classList[0] === node.classList[0]) return from;
  }
  return null;
}

function drop(node, named) {
  const next = node.nextSibling;
  named.delete(node.id);
  node.remove();
  return next;
}

function update(live, fresh) {
  if (live.nodeType === Node.TEXT_NODE) return setText(live, fresh.data);
  if (live.hasAttribute("data-keep") || live.isEqualNode(fresh)) return;
  for (const name of live.getAttributeNames()) if (!fresh.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  morph(live, fresh);
}

// Text that someone has selected stays as it is, until they let go.
export function setText(node, text) {
  const selection = getSelection();
  if (node.data !== text && (selection.isCollapsed || !selection.containsNode(node, true))) node.data = text;
}
