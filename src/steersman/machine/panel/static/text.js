// Numbers as text, and text as elements. Nothing from the run is ever parsed as HTML.
export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Whether `inputs` differ from the last ones that were shown in `node`. An untouched node keeps its selection. */
export function isStale(node, ...inputs) {
  const old = node.shown;
  return old !== (node.shown = JSON.stringify(inputs));
}

export function write(selector, text) {
  if (isStale($(selector), text)) $(selector).textContent = text;
}

const minus = (text) => text.replaceAll("-", "−");

export function number(value, digits = 3) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e7)) return minus(value.toExponential(digits - 1));
  return minus(!size || size >= 10 ** (digits - 1) ? value.toFixed(0) : value.toPrecision(digits));
}

/** With the digits that show a hundredth of `step`, or less. */
export function setting(value, step) {
  const decimals = Math.min(12, Math.max(0, 2 - Math.floor(Math.log10(step))));
  return Number.isFinite(value) ? minus(value.toFixed(decimals)) : "–";
}

export const exact = (value) => minus(`${+value.toPrecision(12)}`);
export const signed = (value) => `${value > 0 ? "+" : ""}${number(value)}`;
export const count = (value) => value.toLocaleString("en-US");

export function clock(date) {
  const day = date.toDateString() === new Date().toDateString() ? {} : { day: "numeric", month: "short" };
  return date.toLocaleTimeString("en-GB", day);
}

export function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "hours"], [60, "minutes"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
