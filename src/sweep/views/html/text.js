// Makes text and elements. What a user wrote is only ever set as text, or passed to literal().

const byId = (id) => document.getElementById(id);
const statusText = (status) => status.replace("_", " ");
const countText = (count) => count.toLocaleString("en");
const trialsText = (count) => `${countText(count)} trial${count === 1 ? "" : "s"}`;

function numberText(value, digits = 5) {
  if (value === null) return "";
  const rounded = Number.isInteger(value) ? value : Number(value.toPrecision(digits));
  return rounded && Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

/** Enough digits to tell values within a range apart. */
const digitsFor = (low, high) =>
  3 + Math.min(Math.max(Math.floor(Math.log10(Math.abs(high / (high - low)))) || 0, 0), 12);

/** Shorten in the middle, as a long name may tell at either end. */
const clip = (text, most) => (text.length <= most ? text :
  `${text.slice(0, Math.floor(most / 2) - 1)}…${text.slice(-Math.ceil(most / 2))}`);

/** Plotly reads tags and entities in its labels. */
const literal = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const pieces = (text) => text.split(/(?<=[./_ ])(?!\d)/);

/** A label for plotly, in lines of about `width` characters. */
function wrapped(text, width) {
  const lines = [""];
  for (const piece of pieces(clip(text, 5 * width))) {
    if (lines.at(-1) && lines.at(-1).length + piece.length > width) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines.map((line) => literal(clip(line, width + 4))).join("<br>");
}

function durationText(seconds) {
  const whole = Math.round(seconds);
  const two = (part) => String(Math.floor(part)).padStart(2, "0");
  if (whole >= 3600) return `${Math.floor(whole / 3600)}h${two((whole % 3600) / 60)}m`;
  return whole >= 60 ? `${Math.floor(whole / 60)}m${two(whole % 60)}s` : `${seconds.toFixed(1)}s`;
}

function element(tag, content = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat());
  return made;
}

/** The nodes of a dotted key, which may break between its parts. */
const breakable = (text) => pieces(text).flatMap((piece) => [piece, element("wbr")]);

function dot(colour) {
  const made = element("span", [], { className: "dot" });
  made.style.background = colour;
  return made;
}

const mark = (symbol, colour) => element("span", `${symbol} `, { style: `color: ${colour}` });

function note(chart, ...sentences) {
  byId(`${chart}-note`).textContent = sentences.filter(Boolean).join(" ");
}
