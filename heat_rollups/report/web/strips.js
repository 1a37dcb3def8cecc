// The coverage map: a strip of days for each meter, read with a pointer or with the arrow keys.

const MOST_STRIP_CELLS = 300; // so that each is at least a pixel wide on a phone
const SILENT = -1; // beside percentages, as in coverage.py
const SHADES = [ // the gravest first
  { label: "no reading", colour: "#8c3b2a", fits: (share) => share === SILENT },
  { label: "under 50%", colour: "#dd8452", fits: (share) => share !== null && share < 50 },
  { label: "50 to 95%", colour: "#f0c674", fits: (share) => share !== null && share < 95 },
  { label: "95% or more", colour: "#d3e2ef", fits: (share) => share !== null },
  { label: "not in service, or not built", colour: "#f6f7f9", fits: () => true },
];

function drawStrip(meter) {
  const shares = readGrid(data.coverage, meter);
  const shades = shares.map((share) => SHADES.findIndex((shade) => shade.fits(share)));
  const edges = data.grains.day.edges;
  const daysPerCell = Math.ceil(shares.length / MOST_STRIP_CELLS);
  const worstDays = [];
  shades.forEach((shade, day) => {
    const cell = Math.floor(day / daysPerCell);
    if (cell === worstDays.length || shade < shades[worstDays[cell]]) worstDays[cell] = day;
  });
  const canvas = make("canvas", { width: worstDays.length, height: 1 });
  const pen = canvas.getContext("2d");
  worstDays.forEach((day, cell) => {
    pen.fillStyle = SHADES[shades[day]].colour;
    pen.fillRect(cell, 0, 1, 1);
  });

  const cursor = make("span", { className: "cursor", ariaHidden: "true" });
  const properties = { className: "days", tabIndex: 0, role: "slider", ariaLabel: `Coverage of ${data.meters[meter]}` };
  const strip = make("div", { ...properties, ariaValueMin: 0, ariaValueMax: shares.length - 1 }, canvas, cursor);
  let chosen;

  function choose(day) {
    chosen = Math.max(0, Math.min(day, shares.length - 1));
    const share = shares[chosen];
    const words = share === null || share === SILENT ? SHADES[shades[chosen]].label : `${share}%`;
    strip.ariaValueNow = chosen;
    strip.ariaValueText = cursor.dataset.words = `${formatTime(edges[chosen], 10)}: ${words}`;
    cursor.style.left = `${(100 * (chosen + 0.5)) / shares.length}%`;
    cursor.classList.toggle("late", chosen > shares.length / 2);
  }

  function point(event) {
    const { left, width } = canvas.getBoundingClientRect();
    choose(worstDays[Math.floor(((event.clientX - left) / width) * worstDays.length)] ?? chosen);
  }

  const open = () => (location.hash = meterAddress(meter, [edges[chosen] - 6 * DAY, edges[chosen] + 7 * DAY]));
  strip.onpointermove = strip.onpointerdown = point;
  strip.onclick = (event) => event.pointerType !== "touch" && open(); // a touch has no hover, so it only reads
  strip.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -7, PageDown: 7, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Enter") open();
    if (!step) return;
    event.preventDefault();
    choose(chosen + step);
  };
  choose(shades.indexOf(Math.min(...shades)));
  return strip;
}

function stripAxis() {
  const edges = data.grains.day.edges;
  return make("div", { className: "axis" }, ...[edges[0], edges.at(-2)].map((day) => make("span", {}, formatTime(day, 10))));
}
