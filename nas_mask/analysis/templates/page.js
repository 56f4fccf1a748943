// What both pages use: numbers, elements and tables. Users' text only ever becomes a text node.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const BLUE = "#0072b2", GREY = "#a9b0b8", ORANGE = "#d55e00", GREEN = "#009e73", PINK = "#cc79a7", INK = "#1d2329";
const PALETTE = [GREEN, "#e69f00", "#56b4e9", ORANGE, PINK, BLUE, "#8c6d31", "#777", INK, "#6a3d9a", "#b2c32b", "#a50f15"];

const grouped = (digits) => new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }).format;
const [whole, tenths] = [grouped(0), grouped(1)];
const fixed = (value, digits = 3) => value?.toFixed(digits) ?? "–";
const signed = (value) => (value < 0 ? "−" : "+") + fixed(Math.abs(value));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const rowOf = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

// A long name may break after an underscore or a slash.
const breakable = (text) => element("span", {}, ...text.split(/(?<=[_/])/).flatMap((part) => [part, element("wbr")]));

function fillTable(id, header, rows) {
  const named = ([name, ...cells]) => rowOf("td", [breakable(name), ...cells]);
  byId(id).replaceChildren(rowOf("th", header), ...rows.map(named));
  byId(id).hidden = !rows.length;
}
