// Draws the meter's charts, once the report's scripts have read its figures.

const hint = section.querySelector(".hint");
for (const { title } of data.charts) {
  const caption = make("figcaption", {}, make("strong", {}, title), make("span", { className: "scale" }), make("span", { className: "legend" }));
  hint.before(make("figure", {}, caption, make("div", { className: "plot", role: "img", ariaLabel: `A chart: ${title}` })));
}
if (data.charts.length) {
  if (data.grains.hour) hint.append("Up to 16 days are shown by hour.");
  new Charts(section).show(0);
} else {
  section.querySelector(".zoom").remove();
  hint.textContent = "The meter has no figures in these weeks.";
  section.ariaBusy = "false";
}
