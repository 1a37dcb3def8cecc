// Charts over time, of the fleet or of one meter. Those of one page zoom together, and turn to hours when close enough.

const COLOURS = { measured: "#5b8db8", estimated: "#eab452", held: "#c2563c", fleet: "#2d3a47", expected: "#2f7358" };
const [EVENT_SHADE, HOLD_SHADE] = ["#e9ecf0", "#f6ddd6"];
const GAUGE_COLOURS = ["#c2563c", "#4a80b5", "#4f9478", "#8a6bb0"];
const LONGEST_IN_HOURS = 16 * DAY;
const MOST_SEPARATE_BARS = 100;
const CHART_HEIGHT = 230;

// The library is most of the page. As a blob it is compiled in the background, while the tables can be used.
const libraryReady = new Promise((onload) => {
  const { dataset, textContent } = document.getElementById("library");
  const src = dataset.src ?? URL.createObjectURL(new Blob([textContent], { type: "text/javascript;charset=utf-8" }));
  document.head.append(make("script", { src, onload }));
});

// Plotly reads its texts as markup.
function escapeMarkup(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function median(numbers) {
  return numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
}

// The windows of a grain that overlap a range, and the figures in them.
class View {
  constructor(meter, [from, to]) {
    const hours = data.grains.hour;
    const hasHours = hours && (meter === undefined || hours.meters);
    this.grain = hasHours && to - from <= LONGEST_IN_HOURS ? "hour" : "day";
    this.meter = meter;
    this.source = data.grains[this.grain];
    const edges = this.source.edges;
    this.first = Math.max(0, edges.findLastIndex((edge) => edge <= from));
    this.end = edges.findLastIndex((edge) => edge < to) + 1;
    // Where the clock goes back, two hours have the same name, and share its place.
    const places = edges.map((edge, at) => (edge === edges[at - 1] ? (edge + edges[at + 1]) / 2 : edge));
    this.starts = places.slice(this.first, this.end);
    this.ends = places.slice(this.first + 1, this.end + 1);
    this.middles = this.starts.map((start, at) => (start + this.ends[at]) / 2);
    this.names = edges.slice(this.first, this.end).map((edge) => formatTime(edge, this.grain === "day" ? 10 : 16));
  }

  figures(name) {
    const all = this.meter === undefined ? this.source.fleet[name] : readGrid(this.source.meters[name], this.meter);
    return all.slice(this.first, this.end);
  }

  // The fleet's load at this meter's usual level, which comes from all its measured days.
  shape(name) {
    const { meters, shapes } = data.grains.day;
    if (this.meter === undefined || !shapes[name]) return null;
    const ratios = readGrid(meters[`${name}_measured`], this.meter).map((used, day) => used / shapes[name][day]);
    const level = median(ratios.filter((ratio) => ratio > 0 && ratio < Infinity));
    return level ? this.source.shapes[name].slice(this.first, this.end).map((load) => load && load * level) : null;
  }

  // For each window, what a column says in those of this meter's rows that touch it.
  touching(table, label, counter) {
    const words = this.starts.map(() => new Set());
    const { cells } = table?.columns.find((column) => column.label === label) ?? {};
    const { counters } = table?.columns.find((column) => column.counters) ?? {};
    table?.meters.forEach((meter, row) => {
      if (meter !== this.meter || (counter && counters[row] !== counter)) return;
      const [from, to] = table.ranges[row];
      this.starts.forEach((start, at) => start < to && this.ends[at] > from && words[at].add(cells[row]));
    });
    return words.map((each) => [...each].join(", "));
  }
}

function lineTrace(view, y, color, style = {}) {
  const isAlone = (figure, at) => figure !== null && (y[at - 1] ?? null) === null && (y[at + 1] ?? null) === null;
  const alone = y.map(isAlone);
  const marker = { color, size: alone.map((each) => (each ? 5 : 0)) };
  return { x: view.middles, y, mode: alone.includes(true) ? "lines+markers" : "lines", marker, line: { color, width: 1.5, ...style } };
}

// The area between two figures of each window, as one shape, which is far quicker to draw than a bar for each.
function areaTrace(view, low, high, fillcolor, gap = 0) {
  const points = [];
  let floor = [];
  const isDrawn = (at) => high[at] > low[at];
  view.starts.forEach((start, at) => {
    if (!isDrawn(at)) return;
    const inset = (gap * (view.ends[at] - start)) / 2;
    const sides = [start + inset, view.ends[at] - inset];
    points.push(...sides.map((x) => [x, high[at]]));
    floor.push(...sides.map((x) => [x, low[at]]));
    if (!gap && isDrawn(at + 1)) return;
    points.push(...floor.reverse(), [null, null]);
    floor = [];
  });
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return { x, y, mode: "none", fill: "toself", fillcolor, line: { simplify: false } };
}

// Each part of a chart has a label, a colour, its figures, and the traces that draw them.
function counterParts(view, { name }) {
  const gap = view.starts.length > MOST_SEPARATE_BARS ? 0 : 0.16;
  let top = view.starts.map(() => 0);
  const parts = ["measured", "estimated", "held"].map((label) => {
    const [y, base] = [view.figures(`${name}_${label}`), top];
    top = base.map((below, at) => below + y[at]);
    const traces = [areaTrace(view, base, top, COLOURS[label], gap)];
    return { label, colour: COLOURS[label], y, traces, sparse: label !== "measured" };
  });
  const expected = view.source.expected?.[name].slice(view.first, view.end);
  const shape = view.shape(name)?.map((load, at) => ((expected?.[at] ?? null) === null ? load : null));
  const lines = [["the fleet's load", COLOURS.fleet, shape, { width: 1 }], ["expected", COLOURS.expected, expected, { width: 2.5 }]];
  const known = lines.filter(([, , y]) => y?.some((figure) => figure !== null));
  return [...parts, ...known.map(([label, colour, y, style]) => ({ label, colour, line: true, y, traces: [lineTrace(view, y, colour, style)] }))];
}

// The register as it is counted at each midnight, and the readings as they came.
function registerParts(view, { register: { track, dots } }) {
  const inView = ({ times, registers }) => {
    const kept = [...times.keys()].filter((at) => times[at] >= view.starts[0] && times[at] <= view.ends.at(-1));
    return { x: kept.map((at) => times[at]), y: kept.map((at) => registers[at]) };
  };
  const [counted, read] = [track, dots].map(inView);
  const lastIn = ({ x, y }) => view.ends.map((end, at) => y[x.findLastIndex((time) => time > view.starts[at] && time <= end)] ?? null);
  const [line, marker] = [{ color: COLOURS.measured, width: 1.5 }, { color: COLOURS.fleet, size: read.x.length > 200 ? 3 : 5 }];
  return [
    { label: "at midnight", colour: line.color, line: true, y: lastIn(counted), traces: [{ ...counted, mode: "lines", line }] },
    { label: "as read", colour: marker.color, y: lastIn(read), traces: [{ ...read, mode: "markers", marker }] },
  ];
}

function gaugeParts(view, { gauges }) {
  return gauges.map(({ name, label }, index) => {
    const colour = GAUGE_COLOURS[index % GAUGE_COLOURS.length];
    const y = view.figures(`${name}_mean`);
    const traces = [lineTrace(view, y, colour)];
    if (view.meter === undefined && data.meters.length > 1) {
      const [low, high] = ["low", "high"].map((part) => view.figures(`${name}_${part}`));
      traces.unshift(areaTrace(view, low, high, `${colour}22`));
    }
    return { label, colour, line: true, y, traces };
  });
}

// Shading behind the windows that `marked` holds, which shows also where there is no bar to colour.
function shading(view, marked, fillcolor) {
  const path = marked.map((mark, at) => {
    const opening = mark && !marked[at - 1] ? `M${view.starts[at]},0V1` : "";
    return opening + (mark && !marked[at + 1] ? `H${view.ends[at]}V0Z` : "");
  }).join("");
  return path ? [{ type: "path", path, yref: "paper", layer: "below", fillcolor, line: { width: 0 } }] : [];
}

function hoverTrace(view, chart, parts, remarks) {
  const text = view.names.map((name, at) => {
    const known = parts.filter(({ y, sparse }) => (sparse ? y[at] : y[at] !== null));
    const lines = known.map(({ label, y }) => `${label}: ${formatNumber(y[at], chart.decimals[view.grain])} ${chart.unit}`);
    return [`<b>${name}</b>`, ...[...(lines.length ? lines : ["no figure"]), ...remarks(at)].map(escapeMarkup)].join("<br>");
  });
  const anchor = parts.flatMap(({ y }) => y).find((figure) => figure !== null) ?? 0;
  const y = view.names.map((_, at) => parts[0].y[at] ?? anchor);
  return { x: view.middles, y, text, mode: "lines", line: { width: 0 }, hovertemplate: "%{text}<extra></extra>" };
}

function chartLayout(plot, chart, range, shapes) {
  const font = { family: getComputedStyle(plot).fontFamily, size: 12, color: "#59646f" };
  const tickformatstops = [
    { dtickrange: [null, DAY - 1], value: "%H:%M\n%-d %b" },
    { dtickrange: [DAY, 27 * DAY], value: "%-d %b\n%Y" },
    { dtickrange: [27 * DAY, null], value: "%b\n%Y" },
  ];
  const nticks = Math.min(Math.floor(plot.clientWidth / 70), 12);
  return {
    font,
    shapes,
    width: plot.clientWidth,
    height: CHART_HEIGHT,
    margin: { l: 56, r: 16, t: 8, b: 40 },
    showlegend: false,
    hovermode: "x",
    hoverdistance: -1,
    hoverlabel: { bgcolor: "#fff", bordercolor: "#c5ccd3", align: "left", font: { ...font, color: "#1f2933" } },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must still scroll the page
    xaxis: { type: "date", range, nticks, tickformatstops, tickangle: 0, showgrid: false, ticks: "outside", tickcolor: "#c5ccd3" },
    yaxis: {
      fixedrange: true,
      automargin: true,
      exponentformat: "none",
      separatethousands: true,
      ticklabelstandoff: 6,
      nticks: 6,
      gridcolor: "#eceff2",
      zerolinecolor: "#c5ccd3",
      rangemode: chart.gauges || chart.register ? "normal" : "tozero",
    },
  };
}

async function drawChart(figure, chart, view, range) {
  const plot = figure.querySelector(".plot");
  const parts = (chart.gauges ? gaugeParts : chart.register ? registerParts : counterParts)(view, chart);
  const held = chart.gauges ? [] : view.touching(data.tables.review, "Why");
  const events = chart.gauges ? [] : view.touching(data.tables.events, "Event", chart.name);
  const remarks = (at) => [held[at] && "cannot be invoiced yet", events[at] && `event: ${events[at]}`].filter(Boolean);
  const shapes = [...shading(view, events, EVENT_SHADE), ...shading(view, held, HOLD_SHADE)];
  const entries = parts.filter(({ y, sparse }) => !sparse || y.some(Boolean));
  if (held.some(Boolean)) entries.push({ label: "cannot be invoiced", colour: HOLD_SHADE });
  if (events.some(Boolean)) entries.push({ label: "event", colour: EVENT_SHADE });
  figure.querySelector(".legend").replaceChildren(...legend(entries));
  const scale = chart.gauges ? `mean of each ${view.grain}` : chart.register ? "" : `per ${view.grain}`;
  figure.querySelector(".scale").textContent = `${chart.unit}${chart.gauges && chart.unit ? "," : ""} ${scale}`;

  const traces = parts.flatMap(({ label, traces }) => traces.map((trace) => ({ ...trace, name: escapeMarkup(label), hoverinfo: "skip" })));
  const options = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
  await Plotly.react(plot, [...traces, hoverTrace(view, chart, parts, remarks)], chartLayout(plot, chart, range.map((time) => formatTime(time)), shapes), options);
  // With this, paper of another width scales the chart.
  for (const svg of plot.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${plot.clientWidth} ${CHART_HEIGHT}`);
}

class Charts {
  // `onZoom` is told each range that the reader chooses, or nothing for the whole period.
  constructor(section, onZoom = () => {}) {
    this.section = section;
    this.onZoom = onZoom;
    this.whole = [data.grains.day.edges[0], data.grains.day.edges.at(-1)];
    this.range = this.whole;
    const moves = { earlier: [-0.5, -0.5], later: [0.5, 0.5], in: [0.25, -0.25], out: [-0.5, 0.5], all: [-1e6, 1e6] };
    for (const button of section.querySelectorAll("[data-move]")) {
      const moved = () => this.range.map((end, side) => end + moves[button.dataset.move][side] * (this.range[1] - this.range[0]));
      button.onclick = () => this.zoom(moved());
    }
    new ResizeObserver(() => this.width && section.clientWidth && section.clientWidth !== this.width && this.draw()).observe(section);
  }

  show(meter, range) {
    this.meter = meter;
    this.range = range ? this.fit(range) : this.whole;
    this.draw();
  }

  zoom(range) {
    this.show(this.meter, range);
    this.onZoom(this.range[1] - this.range[0] < this.whole[1] - this.whole[0] ? this.range : undefined);
  }

  // Whole days within the period, and at least one.
  fit([from, to]) {
    const [first, last] = this.whole;
    const length = Math.min(Math.max(Math.round((to - from) / DAY) * DAY, DAY), last - first);
    const start = Math.min(Math.max(first + Math.round((from - first) / DAY) * DAY, first), last - length);
    return [start, start + length];
  }

  async draw() {
    const turn = (this.turn = Symbol());
    this.section.ariaBusy = "true";
    this.section.querySelector(".range").textContent = `${formatTime(this.range[0], 10)} to ${formatTime(this.range[1] - DAY / 2, 10)}`;
    await libraryReady;
    this.width = this.section.clientWidth;
    const view = new View(this.meter, this.range);
    for (const [index, figure] of this.section.querySelectorAll("figure").entries()) {
      if (turn !== this.turn || !this.section.clientWidth) return;
      await drawChart(figure, data.charts[index], view, this.range);
      this.listen(figure.querySelector(".plot"));
      await new Promise((resolve) => setTimeout(resolve)); // lets a click through between two charts
    }
    if (turn === this.turn) this.section.ariaBusy = "false";
  }

  listen(plot) {
    plot.removeAllListeners("plotly_relayout");
    plot.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change) this.zoom([0, 1].map((side) => parseTime(change[`xaxis.range[${side}]`])));
    });
    plot.ondblclick = () => this.zoom(this.whole);
    plot.onpointerup = (event) => {
      if (event.pointerType !== "touch") return;
      const { left, width } = plot.querySelector(".nsewdrag").getBoundingClientRect();
      const xval = this.range[0] + ((event.clientX - left) / width) * (this.range[1] - this.range[0]);
      Plotly.Fx.hover(plot, { xval });
    };
  }
}
