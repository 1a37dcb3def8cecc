// What the other scripts share: the report's figures, addresses within the page, and making elements.

const DAY = 86_400_000;

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

const [json, gridBytes] = await Promise.all([unpack("data"), unpack("grids")]);
const data = JSON.parse(new TextDecoder().decode(json));
const placeOf = new Map(data.meters.map((name, meter) => [name, meter]));

// One meter's figure in each window, or null. packing.py describes the bytes.
function readGrid({ offset, planes, windows, lowest, decimals }, meter) {
  const bytes = new Uint8Array(gridBytes, offset + meter * windows);
  return Array.from({ length: windows }, (_, at) => {
    let code = 0;
    for (let plane = planes - 1; plane >= 0; plane--) code = code * 256 + bytes[plane * data.meters.length * windows + at];
    return code ? (code - 1 + lowest) / 10 ** decimals : null;
  });
}

// Children that are strings become text, never markup.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const formats = new Map();
function formatNumber(number, decimals, signDisplay = "auto") {
  const key = `${decimals} ${signDisplay}`;
  const options = { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay };
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", options));
  return formats.get(key).format(number + 0);
}

// Times are what the project's clock showed, counted as if in UTC, so the reader's own zone plays no part.
function formatTime(time, length = 16) {
  return new Date(time).toISOString().slice(0, length).replace("T", " ");
}

function parseTime(text) {
  return Date.parse(`${text.slice(0, 10)}T${text.slice(11, 16) || "00:00"}Z`);
}

// An address names a range of whole days by the first and the last of them.
function rangeAddress([from, to]) {
  return `from=${formatTime(from, 10)}&to=${formatTime(to - DAY / 2, 10)}`;
}

function readRange(address) {
  const [from, to] = ["from", "to"].map((end) => address.get(end) ?? "");
  const range = [parseTime(from), parseTime(to) + (to.length > 10 ? 0 : DAY)];
  return range.some(Number.isNaN) ? undefined : range;
}

function meterAddress(meter, range) {
  return `#meter=${encodeURIComponent(data.meters[meter])}${range ? `&${rangeAddress(range)}` : ""}`;
}

// Whole days that show a stretch of time with some of its surroundings.
function around(from, to) {
  const margin = Math.max(DAY, (to - from) / 2);
  return [Math.floor((from - margin) / DAY) * DAY, Math.ceil((to + margin) / DAY) * DAY];
}

function legend(entries) {
  return entries.map(({ label, colour, line }) => {
    const swatch = make("i", { className: line ? "line" : "" });
    swatch.style.background = colour;
    return make("span", {}, swatch, label);
  });
}

function describeMeter(meter) {
  return data.devices.map(({ cells }) => cells[meter]).filter(Boolean);
}
