// DOM and number helpers. Strings become text nodes only, so user text is never parsed as markup.

const queryElement = (selector, within = document) => within.querySelector(selector);
const queryElements = (selector, within = document) => [...within.querySelectorAll(selector)];

function updateElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name === "style") Object.entries(value).forEach((rule) => node.style.setProperty(...rule));
    else if (value !== undefined) node.setAttribute(name, value);
  }
  return setChildren(node, children);
}

// Falsy children, such as the result of `condition && child`, are omitted.
function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

const createHtml = (tag, attributes = {}, ...children) =>
  updateElement(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes = {}, ...children) =>
  updateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const createSwatch = (color) => createHtml("i", { style: { background: color } });
const createValueList = (entries) =>
  createHtml("dl", { class: "values" }, entries.map(([label, value, color]) => [
    createHtml("dt", {}, color && createSwatch(color), label),
    createHtml("dd", {}, value),
  ]));

const formatCount = (value) => value.toLocaleString("en-US");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const minBy = (items, cost) => items.reduce((a, b) => (cost(b) < cost(a) ? b : a));

function formatNumber(value, digits = 3) {
  if (Number.isNaN(value)) return "none";
  const magnitude = Math.abs(value);
  if (magnitude > 0 && (magnitude < 1e-4 || magnitude >= 1e6)) return (+value.toPrecision(digits)).toExponential();
  return String(+value.toPrecision(digits));
}

// Format `value` with enough digits to resolve differences of `resolution`.
function formatAtResolution(value, resolution) {
  const digits = Math.ceil(Math.log10(Math.abs(value) / resolution)) + 1;
  return formatNumber(value, clamp(digits || 2, 2, 15));
}
