// Tables that sort and filter. Only the rows on show are in the document, which keeps long ones quick.

const FIRST_ROWS = matchMedia("(max-width: 700px)").matches ? 5 : 10;
const FIRST_HOLDS = 20; // paper gets them all
const MORE_ROWS = 50;
const MOST_ROWS_AT_ONCE = 5000;
const NUMERIC = new Set(["number", "change"]);
const collator = new Intl.Collator("en", { numeric: true });

// Messages put commands between backticks.
function withCode(text) {
  return text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));
}

function copyableLine({ label, line, href }) {
  if (href) return make("li", {}, make("a", { href }, "Answer it"));
  if (!line) return make("li", { className: "other" }, ...withCode(label));
  const code = make("code", {}, line);
  const button = make("button", { ariaLabel: `Copy the line: ${label}` }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(line);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // a page that is served without TLS has no clipboard
    }
  };
  return make("li", {}, label, make("div", {}, code, button));
}

// A column that mixes counters has the unit in each cell.
function quantity(number, column, row, signDisplay) {
  const { decimals, unit = "" } = column.counters ? data.counters[column.counters[row]] : column;
  return `${formatNumber(number, decimals, signDisplay)} ${unit}`.trim();
}

// What a cell of each kind holds. `link` makes a link to the row's meter and time.
const CONTENTS = {
  text: (cell) => [cell],
  name: (cell) => [cell],
  prose: (cell) => withCode(cell),
  time: (cell) => [cell],
  link: (cell, column, link) => [link(cell)],
  meter: (meter, column, link) => [link(data.meters[meter]), make("small", {}, describeMeter(meter)[0] ?? "")],
  number: (cell, column, link, row) => [quantity(cell, column, row, "auto")],
  change: (cell, column, link, row) => [quantity(cell, column, row, "exceptZero")],
  strip: (meter) => [drawStrip(meter)],
  answers: (answers) => [make("ul", {}, ...answers.map(copyableLine))],
};

// A row's remark has a line of its own, so each row is a body of the table.
function drawRow({ meters, ranges, remarks }, columns, row) {
  const range = ranges?.[row] && around(...ranges[row]);
  const link = (text) => (meters ? make("a", { href: meterAddress(meters[row], range) }, text) : text);
  const cells = columns.map((column) => {
    const { kind, label, cells, notes, flagged } = column;
    const cell = make("td", { className: kind }, ...(cells[row] === null ? ["–"] : CONTENTS[kind](cells[row], column, link, row)));
    cell.dataset.label = label;
    cell.classList.toggle("zero", NUMERIC.has(kind) && !cells[row]);
    cell.classList.toggle("flagged", Boolean(flagged?.[row]));
    if (notes?.[row]) cell.append(make("small", {}, ...withCode(notes[row])));
    return cell;
  });
  const remark = (text) => make("tr", { className: "remark" }, make("td", { colSpan: cells.length }, ...withCode(text)));
  return make("tbody", {}, make("tr", {}, ...cells), ...(remarks?.[row] ? [remark(remarks[row])] : []));
}

// Numbers to sort a column by. Comparing text is slow, so each distinct text is ranked once.
function sortKeys({ kind, cells, order }) {
  if (order || NUMERIC.has(kind)) return order ?? cells;
  const texts = kind === "meter" ? cells.map((meter) => data.meters[meter]) : cells;
  const ranks = new Map([...new Set(texts)].sort(collator.compare).map((text, rank) => [text, rank]));
  return texts.map((text) => ranks.get(text));
}

// Each summed column's total over these rows.
function drawTotal({ not_summed }, columns, rows) {
  const counted = rows.filter((row) => !not_summed?.[row]);
  const cells = columns.map((column) => {
    if (!column.summed) return make("td");
    const total = counted.reduce((sum, row) => sum + column.cells[row], 0);
    const cell = make("td", { className: column.kind }, ...CONTENTS[column.kind](Number(total.toFixed(6)), column));
    cell.dataset.label = column.label;
    return cell;
  });
  const note = counted.length < rows.length ? [make("small", {}, "without supply meters")] : [];
  cells[0] = make("td", { className: "name" }, "Total", ...note);
  return make("tr", {}, ...cells);
}

// A date in a sentence is not the row's own, so a filter must not find it.
function rowText({ meters, columns, remarks }, row) {
  const undated = (text) => (text ?? "").replace(/\d{4}-\d\d(-\d\d)?( \d\d:\d\d)?/g, "");
  const words = columns.flatMap(({ kind, cells, notes, order }) => {
    if (kind === "meter") return meterText(meters[row]);
    if (kind === "prose") return [cells[row], notes?.[row]].map(undated);
    return typeof cells[row] === "string" && !order ? [cells[row], notes?.[row] ?? ""] : [];
  });
  return plain([...words, undated(remarks?.[row])].join("\n"));
}

// All the rows of a table, or those of one meter. Returns how many there are.
function showTable(place, table, meter) {
  const isOwn = meter !== undefined;
  const order = [...table.columns[0].cells.keys()].filter((row) => !isOwn || table.meters[row] === meter);
  const columns = table.columns.filter(({ kind }) => !isOwn || kind !== "meter");
  if (!order.length) {
    place.replaceChildren(make("p", { className: "count" }, "None in these days."));
    return 0;
  }
  const hasHolds = columns.some(({ kind }) => kind === "answers");
  const firstRows = hasHolds ? FIRST_HOLDS : FIRST_ROWS;
  const texts = [];
  const filter = make("input", { type: "search", placeholder: "Filter by name, date or word", ariaLabel: "Filter" });
  const count = make("span", { role: "status" });
  const more = make("button", { onclick: () => extend(limit + MORE_ROWS) }, "Show more");
  const all = make("button", { onclick: () => extend(Infinity) }, "Show all");
  const headers = columns.map(({ kind, label }, index) => {
    const sorter = () => make("button", { onclick: () => sort(index) }, label);
    const content = kind === "strip" ? stripAxis() : kind === "answers" ? label : sorter();
    return make("th", { className: kind, scope: "col" }, content);
  });
  const head = make("thead", {}, make("tr", {}, ...headers));
  const element = make("table", { className: order.length > firstRows ? "" : "short" }, head);
  const foot = columns.some(({ summed }) => summed) && !(isOwn && table.not_summed[order[0]]) && make("tfoot");
  let limit = firstRows;
  let kept = order;

  function draw() {
    for (const row of kept.slice(element.tBodies.length, limit)) element.append(drawRow(table, columns, row));
    if (foot) element.appendChild(foot).replaceChildren(drawTotal(table, columns, kept));
    const total = `${formatNumber(kept.length, 0)} row${kept.length === 1 ? "" : "s"}`;
    count.textContent = kept.length > limit ? `${formatNumber(limit, 0)} of ${total}` : total;
    more.hidden = kept.length <= limit + MORE_ROWS;
    all.hidden = kept.length <= limit || kept.length > Math.max(MOST_ROWS_AT_ONCE, limit + MORE_ROWS);
  }

  // The button may go, so the focus moves on to the first of the new rows.
  function extend(rows) {
    const first = element.tBodies.length;
    limit = rows;
    draw();
    element.tBodies[first].tabIndex = -1;
    element.tBodies[first].focus();
  }

  function redraw(rows) {
    const matches = matcher(filter.value);
    kept = filter.value.trim() ? order.filter((row) => matches((texts[row] ??= rowText(table, row)))) : order;
    limit = rows;
    for (const body of [...element.tBodies]) body.remove(); // the head stays, and keeps the focus
    draw();
  }

  function sort(index) {
    const keys = sortKeys(columns[index]);
    const was = headers[index].ariaSort;
    const ascending = was ? was === "descending" : !NUMERIC.has(columns[index].kind) && !columns[index].order;
    const direction = ascending ? 1 : -1;
    order.sort((a, b) => (keys[a] === null) - (keys[b] === null) || direction * (keys[a] - keys[b]));
    headers.forEach((header) => (header.ariaSort = null));
    headers[index].ariaSort = ascending ? "ascending" : "descending";
    redraw(Math.min(limit, 10 * MORE_ROWS));
  }

  if (hasHolds && !isOwn) addEventListener("beforeprint", () => redraw(MOST_ROWS_AT_ONCE));
  filter.oninput = () => redraw(firstRows);
  filter.hidden = order.length <= firstRows;
  const footer = make("p", { className: "count", hidden: filter.hidden }, count, more, all);
  place.replaceChildren(filter, make("div", { className: "scroll" }, element), footer);
  draw();
  return order.length;
}
