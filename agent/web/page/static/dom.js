// Views are plain trees, which `render` makes the document match, so that focus, scrolling and half-typed
// fields outlive an update. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** `h("a.part.up", {href}, ...children)`. An element whose `key` changes is made afresh. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, attributes?.class].flat().filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: names || null }, children: children.flat(Infinity) };
}

export function render(parent, children) {
  let node = parent.firstChild;
  for (const child of children) {
    const next = node?.nextSibling;
    const wanted = child?.tag ? element(parent, node, child) : text(node, child);
    if (!node) parent.append(wanted);
    else if (wanted !== node) node.replaceWith(wanted);
    node = next;
  }
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// What is left out still takes a place, so that its siblings keep theirs.
function text(node, value) {
  const data = value == null || value === false ? "" : String(value);
  if (!(node instanceof Text)) return new Text(data);
  if (node.data !== data) node.data = data;
  return node;
}

function element(parent, node, { tag, attributes, children }) {
  if (node?.localName !== tag || drawn.get(node).key !== attributes.key) {
    const graphic = tag === "svg" || parent.namespaceURI === SVG;
    node = graphic ? document.createElementNS(SVG, tag) : document.createElement(tag);
  }
  const before = drawn.get(node) ?? {};
  for (const name in { ...before, ...attributes }) {
    if (name !== "key" && before[name] !== attributes[name]) assign(node, name, attributes[name]);
  }
  drawn.set(node, attributes);
  render(node, children);
  return node;
}

function assign(node, name, value) {
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
  // Once a person has changed a field, its attribute no longer sets what it shows.
  if (name === "value" && node instanceof HTMLInputElement) node.value = value ?? "";
  if (name === "selected") node.selected = Boolean(value);
}
