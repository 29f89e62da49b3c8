// Builds and updates elements. Names and messages enter the page only as text nodes.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  node.append(...children);
  return node;
}

export const span = (text, className) => element("span", className, text);
export const split = (...children) => element("div", "split", ...children);
export const muted = (...children) => element("p", "muted", ...children);
export const keyed = (key, node) => withAttributes(node, { "data-key": key });

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// Changes only what differs, so that a selection and the focus last while the figures around them move.
export function update(parent, fresh) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const wanted = fresh.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patched(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving a node would end a selection in it, so the others are moved around that one.
  const anchor = wanted.find((node) => node.parentNode === parent && node.contains(getSelection().anchorNode));
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node === anchor) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patched(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.isEqualNode(fresh)) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      // The content security policy refuses a style that is set as an attribute.
      if (name === "style") old.style.cssText = value;
      else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    update(old, [...fresh.childNodes]);
  }
  return old;
}
