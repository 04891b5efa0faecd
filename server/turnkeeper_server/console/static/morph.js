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
    // What is in the way is dropped, to be made again if it comes later. Moving a node would blur it.
    while (next !== match) next = drop(next, named);
    next = match.nextSibling;
    named.delete(match.id);
    update(match, node);
  }
  while (next) next = drop(next, named);
}

function unnamedLike(node, from) {
  // White space is not worth dropping an element for.
  if (node.nodeType === Node.TEXT_NODE) return from?.nodeType === Node.TEXT_NODE ? from : null;
  while (from?.nodeType === Node.TEXT_NODE) from = from.nextSibling;
  const same = from && !from.id && from.nodeName === node.nodeName && from.classList[0] === node.classList[0];
  return same ? from : null;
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
