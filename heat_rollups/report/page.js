"use strict";
// Draws the tables from the page's data. Only the rows on show are in the document, which keeps long tables quick.

const data = JSON.parse(document.getElementById("data").textContent);
const FIRST_ROWS = 20;
const MORE_ROWS = 100;
const MOST_STRIP_CELLS = 370; // so that each is at least a pixel wide
const SILENT = 101;
const ABSENT = 102;
const SHADES = [ // the gravest first
  { label: "no reading", colour: "#7d2a1a", fits: (code) => code === SILENT },
  { label: "under 50%", colour: "#d9662f", fits: (code) => code < 50 },
  { label: "50 to 95%", colour: "#f0bb52", fits: (code) => code < 95 },
  { label: "95 to 100%", colour: "#cfe0ef", fits: (code) => code <= 100 },
  { label: "not in service, or not built", colour: "#f7f7f7", fits: (code) => code === ABSENT },
];
const SHADE_OF = Array.from({ length: ABSENT + 1 }, (_, code) => SHADES.findIndex((shade) => shade.fits(code)));
const FLAGGED = new Set(["Event suspect", "Event held", "Status provisional", "The day was final"]);
const collator = new Intl.Collator("en", { numeric: true });

// Children that are strings become text, never markup.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function drawStrip(encoded) {
  const codes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  const daysPerCell = Math.ceil(codes.length / MOST_STRIP_CELLS);
  const shades = [];
  codes.forEach((code, day) => {
    const cell = Math.floor(day / daysPerCell);
    shades[cell] = Math.min(shades[cell] ?? Infinity, SHADE_OF[code]);
  });
  const canvas = make("canvas", { width: shades.length, height: 1 });
  const pen = canvas.getContext("2d");
  shades.forEach((shade, cell) => {
    pen.fillStyle = SHADES[shade].colour;
    pen.fillRect(cell, 0, 1, 1);
  });
  canvas.onmousemove = (event) => {
    const cell = Math.max(0, Math.min(Math.floor((event.offsetX / canvas.clientWidth) * shades.length), shades.length - 1));
    const day = codes.findIndex((code, at) => at >= cell * daysPerCell && SHADE_OF[code] === shades[cell]);
    canvas.title = `${data.days[day]}: ${codes[day] > 100 ? SHADES[shades[cell]].label : `${codes[day]}%`}`;
  };
  return canvas;
}

function cellMaker({ label, kind, decimals, cells }) {
  if (kind === "strip") return (row) => make("td", { className: kind }, drawStrip(cells[row]));
  if (kind === "text") {
    return (row) => make("td", { className: FLAGGED.has(`${label} ${cells[row]}`) ? "flagged" : "" }, cells[row]);
  }
  const { format } = new Intl.NumberFormat("en", {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
    signDisplay: kind === "change" ? "exceptZero" : "auto",
  });
  return (row) => make("td", { className: cells[row] ? kind : `${kind} zero` }, cells[row] === null ? "–" : format(cells[row]));
}

// Numbers to sort a column by. Comparing text is slow, so each distinct text is ranked once.
function sortKeys({ kind, cells }) {
  if (kind !== "text") return cells;
  const ranks = new Map([...new Set(cells)].sort(collator.compare).map((text, rank) => [text, rank]));
  return cells.map((text) => ranks.get(text));
}

function dayAxis() {
  const labels = data.ticks.filter(([day]) => day / data.days.length < 0.89).map(([day, text]) => {
    const label = make("span", {}, text);
    label.style.left = `${(100 * day) / data.days.length}%`;
    return label;
  });
  return make("div", { className: "axis" }, ...labels);
}

function showTable(place, columns) {
  const order = columns[0].cells.map((_, row) => row);
  if (!order.length) return place.append(make("p", { className: "count" }, "None in these days."));
  const makers = columns.map(cellMaker);
  const searched = columns.filter((column) => column.kind === "text");
  const texts = order.map((row) => searched.map((column) => column.cells[row]).join(" ").toLowerCase());
  const filter = make("input", { type: "search", placeholder: "Filter by name, date or word", ariaLabel: "Filter" });
  const body = make("tbody");
  const count = make("p", { className: "count" });
  const headers = columns.map((column, index) => {
    const content = column.kind === "strip" ? dayAxis() : make("button", { onclick: () => sort(index) }, column.label);
    return make("th", { className: column.kind, scope: "col" }, content);
  });
  let limit = FIRST_ROWS;

  function draw(rowsShown) {
    limit = rowsShown;
    const words = filter.value.toLowerCase().split(" ");
    const rows = order.filter((row) => words.every((word) => texts[row].includes(word)));
    const lines = document.createDocumentFragment();
    for (const row of rows.slice(0, limit)) lines.append(make("tr", {}, ...makers.map((cell) => cell(row))));
    body.replaceChildren(lines);
    const total = `${rows.length.toLocaleString("en")} row${rows.length === 1 ? "" : "s"}`;
    count.replaceChildren(rows.length > limit ? `${limit.toLocaleString("en")} of ${total}` : total);
    if (rows.length > limit + MORE_ROWS) count.append(make("button", { onclick: () => draw(limit + MORE_ROWS) }, "Show more"));
    if (rows.length > limit) count.append(make("button", { onclick: () => draw(Infinity) }, "Show all"));
  }

  function sort(index) {
    const keys = sortKeys(columns[index]);
    const was = headers[index].getAttribute("aria-sort");
    const ascending = was ? was === "descending" : columns[index].kind === "text";
    const direction = ascending ? 1 : -1;
    order.sort((a, b) => (keys[a] === null) - (keys[b] === null) || direction * (keys[a] - keys[b]));
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[index].setAttribute("aria-sort", ascending ? "ascending" : "descending");
    draw(Math.min(limit, 10 * MORE_ROWS));
  }

  filter.oninput = () => draw(FIRST_ROWS);
  const table = make("table", {}, make("thead", {}, make("tr", {}, ...headers)), body);
  if (order.length > FIRST_ROWS) place.append(filter);
  place.append(make("div", { className: "scroll" }, table), count);
  draw(FIRST_ROWS);
}

for (const place of document.querySelectorAll("[data-table]")) showTable(place, data.tables[place.dataset.table]);
for (const { label, colour } of SHADES) {
  const swatch = make("i");
  swatch.style.background = colour;
  document.querySelector(".legend")?.append(make("span", {}, swatch, label), " ");
}
