// Shows the overview or one meter's page, as the address says.

const MOST_FOUND = 8;
const overview = document.getElementById("overview");
const meterPage = document.getElementById("meter");
const title = document.title;
let shownMeter;
let leftAt = { scroll: 0, focus: null };

function chartsOf(page, onZoom) {
  const section = page.querySelector(".charts");
  return section && new Charts(section, onZoom);
}

const fleetCharts = chartsOf(overview, (range) => history.replaceState(null, "", range ? `#${rangeAddress(range)}` : "#use"));
const meterCharts = chartsOf(meterPage, (range) => history.replaceState(null, "", meterAddress(shownMeter, range)));

function showMeter(name, range) {
  const meter = placeOf.get(name);
  const isKnown = meter !== undefined;
  const isSame = isKnown && meter === shownMeter;
  if (!overview.hidden) leftAt = { scroll: scrollY, focus: document.activeElement };
  [overview.hidden, meterPage.hidden, shownMeter] = [true, false, meter];
  document.title = `${name}: ${title}`;
  meterPage.querySelector(".unknown").hidden = isKnown;
  meterPage.querySelector(".known").hidden = !isKnown;
  if (isKnown) meterCharts?.show(meter, range);
  if (isSame) return meterCharts?.section.scrollIntoView();

  const heading = meterPage.querySelector("h2");
  heading.textContent = name;
  const facts = data.devices.filter(({ cells }) => cells[meter]);
  const pairs = facts.map(({ label, cells }) => make("div", {}, make("dt", {}, label), make("dd", {}, cells[meter])));
  meterPage.querySelector("dl").replaceChildren(...pairs);
  for (const place of isKnown ? meterPage.querySelectorAll("[data-table]") : []) {
    place.closest("section").hidden = !showTable(place, data.tables[place.dataset.table], meter);
  }
  scrollTo(0, 0);
  heading.focus({ preventScroll: true });
}

function showOverview(range) {
  const isBack = overview.hidden;
  [overview.hidden, meterPage.hidden, shownMeter] = [false, true, undefined];
  document.title = title;
  if (range) fleetCharts?.show(undefined, range);
  else if (fleetCharts?.section.ariaBusy !== "false") fleetCharts?.draw();
  if (!isBack) return range && fleetCharts?.section.scrollIntoView();
  const section = document.getElementById(location.hash.slice(1));
  if (section && !section.contains(leftAt.focus)) return section.scrollIntoView();
  leftAt.focus?.focus({ preventScroll: true });
  scrollTo(0, leftAt.scroll);
}

function route() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (!address.has("meter")) return showOverview(readRange(address));
  showMeter(address.get("meter"), readRange(address));
}

function offerMeters(form) {
  const [input, list] = form.children;
  input.oninput = () => {
    const query = input.value.trim();
    const matches = matcher(query);
    const found = query ? [...data.meters.keys()].filter((meter) => matches(meterText(meter))) : [];
    found.sort((a, b) => (data.meters[b] === query) - (data.meters[a] === query));
    const links = found.slice(0, MOST_FOUND).map((meter) => {
      const about = make("small", {}, describeMeter(meter).join(" · "));
      return make("a", { href: meterAddress(meter), onclick: () => form.reset() }, data.meters[meter], about);
    });
    const rest = found.length > MOST_FOUND ? `${formatNumber(found.length - MOST_FOUND, 0)} more` : query && !found.length ? "No such meter" : "";
    list.replaceChildren(...links, ...(rest ? [make("p", {}, rest)] : []));
  };
  form.onreset = () => list.replaceChildren();
  form.addEventListener("focusin", () => (list.hidden = false));
  form.addEventListener("focusout", (event) => (list.hidden = !form.contains(event.relatedTarget)));
  list.onmousedown = (event) => event.preventDefault(); // Safari gives a link no focus, so the list would go before the click
  form.onkeydown = (event) => {
    const stops = [input, ...list.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") {
      form.reset();
      input.focus();
    } else if (step) {
      event.preventDefault();
      stops.at((stops.indexOf(document.activeElement) + step) % stops.length).focus();
    }
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    list.querySelector("a")?.click();
  };
}

for (const place of overview.querySelectorAll("[data-table]")) showTable(place, data.tables[place.dataset.table]);
for (const place of document.querySelectorAll(".legend.shades")) place.append(...legend(SHADES));
offerMeters(document.querySelector("form"));
addEventListener("hashchange", route);
route();
document.getElementById(location.hash.slice(1))?.scrollIntoView();
document.body.ariaBusy = "false";
