// Building elements. A string always becomes a text node, so nothing that a user or a model wrote is read as markup.

/** `el("p.hint", { title: "…" }, "text", child)`. The attributes may be left out, and `onclick` adds a listener. */
export function el(selector, ...parts) {
  return build((tag) => document.createElement(tag), selector, parts);
}

export function svg(selector, ...parts) {
  return build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, parts);
}

/** Replace an element's children. Lists are flattened, and null, undefined, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => isPresent(child) && child !== ""));
  return element;
}

function build(create, selector, parts) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, parts);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
