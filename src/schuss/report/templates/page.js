const { groups, styles } = JSON.parse(document.getElementById("data").textContent);
const boxes = [...document.querySelectorAll("fieldset input")];
const dark = matchMedia("screen and (prefers-color-scheme: dark)");
const charts = new Map(); // by their elements
const PRINTED_WIDTH = 330;
let isPrinting = false;
// Plotly reads some HTML in its labels.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function lineTraces({ x, y, band, dots, bold }, at) {
  const { label, colour, dash } = styles[at];
  const line = { color: colour, width: 2, dash: dash ? dash.replaceAll(/\d+/g, "$&px") : "solid" };
  const quiet = { mode: "lines", hoverinfo: "skip", showlegend: false };
  const traces = [{ x, y, name: asText(label), line, mode: x.length > 1 ? "lines" : "markers" }];
  if (band) {
    const edge = { ...quiet, x, line: { width: 0 } };
    traces.unshift({ ...edge, y: band[0] }, { ...edge, y: band[1], fill: "tonexty", fillcolor: colour + "22" });
  }
  if (dots) traces.unshift({ ...quiet, x: dots[0], y: dots[1], mode: "markers", marker: { color: colour, size: 4, opacity: 0.3 } });
  if (bold) {
    const part = (values) => values.slice(bold[0], bold[1] + 1);
    traces.push({ ...quiet, mode: "lines+markers", x: part(x), y: part(y), line: { color: colour, width: 5 } });
  }
  return traces;
}

function rowTraces({ x }, at, row) {
  const { label, colour } = styles[at];
  const marker = { color: colour, size: 10, symbol: x.length > 1 ? ["circle-open", "circle"] : "circle", line: { width: 2, color: colour } };
  return [{ x, y: x.map(() => row), name: asText(label), mode: "lines+markers", marker, line: { color: colour }, hoverinfo: "x+name", showlegend: false }];
}

// The axes are fixed, so that a swipe scrolls the page.
function layoutOf(isDark, x, y) {
  const axis = (title, log) => ({
    title: { text: title && asText(title), standoff: 6 },
    type: log ? "log" : "linear",
    gridcolor: isDark ? "#383c44" : "#ececec",
    ...{ zeroline: false, automargin: true, fixedrange: true, exponentformat: "e", nticks: 5, minorloglabels: "complete" },
  });
  const font = { family: "system-ui, sans-serif", size: 12, color: isDark ? "#e6e6e6" : "#1c1c1c" };
  const clear = { paper_bgcolor: "transparent", plot_bgcolor: "transparent" };
  return { xaxis: axis(...x), yaxis: axis(...y), font, ...clear, dragmode: false, showlegend: false, hoverlabel: { namelength: -1 } };
}

function nameRows(layout, labels) {
  const ticktext = labels.map((label) => asText(label.slice(0, 24)) + " ");
  Object.assign(layout.yaxis, { tickvals: labels.map((_, row) => row), ticktext, range: [labels.length - 0.5, -0.5] });
  layout.height = Math.max(170, 60 + 24 * labels.length);
}

function figureOf(chart, isDark, height) {
  const shown = boxes.filter((box) => box.checked && box.value in chart.series).map((box) => box.value);
  const layout = { ...layoutOf(isDark, [chart.x, chart.log_x], [chart.y, chart.log_y]), height, margin: { l: 10, r: 14, t: 8, b: 10 } };
  if (chart.window) layout.yaxis.range = [...chart.window];
  if (chart.y === null) nameRows(layout, shown.map((at) => styles[at].label));
  if (Object.values(chart.series).every(({ x, y }) => x.length === 1 && !y.length)) layout.xaxis.rangemode = "tozero";
  return { layout, data: shown.flatMap((at, row) => (chart.y === null ? rowTraces : lineTraces)(chart.series[at], at, row)) };
}

function gainsFigure({ labels, intervals, marks, range }) {
  const layout = { ...layoutOf(false, ["gain in %, with 95% intervals"], []), margin: { l: 10, r: 14, b: 10 } };
  nameRows(layout, labels);
  Object.assign(layout.xaxis, { range, zeroline: true });
  const symbols = { tied: "circle", behind: "circle-open", baseline: "diamond" };
  const data = intervals.flatMap(([low, gain, high], row) => {
    const common = { showlegend: false, line: { color: "#0072B2" } };
    const beyond = gain < range[0] ? "triangle-left" : null;
    const ends = low === null ? [] : [[low < range[0], 0, "triangle-left"], [high > range[1], 1, "triangle-right"]].filter(([isCut]) => isCut);
    const dot = (x, symbol) => ({ ...common, x: [x], y: [row], mode: "markers", cliponaxis: false, marker: { size: 9, symbol } });
    return [
      { ...common, x: [low, high], y: [row, row], mode: "lines" },
      dot(Math.max(gain, range[0]), beyond ?? symbols[marks[row]]),
      ...ends.map(([, end, symbol]) => dot(range[end], symbol)),
    ];
  });
  return { layout, data };
}

function draw(element) {
  const { data, layout } = figureOf(charts.get(element), dark.matches && !isPrinting, element.closest(".small") ? 210 : 270);
  element.style.height = layout.height + "px";
  Plotly.react(element, data, { ...layout, width: isPrinting ? PRINTED_WIDTH : element.clientWidth }, { displayModeBar: false });
}

function addButton(parent, text, act) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: text });
  parent.append(button);
  button.addEventListener("click", () => act(button));
}

function offerSvg(figure, title, makeAddress) {
  addButton(figure.querySelector("figcaption"), "SVG", async () => {
    const download = title.replaceAll(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80) + ".svg";
    Object.assign(document.createElement("a"), { href: await makeAddress(), download }).click();
  });
}

// A saved chart stands alone, so it gets its title and a legend.
function plotlySvg(title, { data, layout }) {
  const whole = { ...layout, showlegend: true, title: { text: asText(title) }, margin: { ...layout.margin, t: 44 }, paper_bgcolor: "#fff" };
  return Plotly.toImage({ data, layout: whole }, { format: "svg", width: 720, height: layout.height + 60 });
}

// A page can have a hundred charts, so each is drawn when it comes near the window.
const near = new Set();
const watcher = new IntersectionObserver(
  (changes) => changes.forEach(({ target, isIntersecting }) => (isIntersecting ? near.add(target) && draw(target) : near.delete(target))),
  { rootMargin: "300px" },
);
for (const group of document.querySelectorAll(".charts")) {
  for (const chart of groups[group.id]) {
    const figure = group.appendChild(document.createElement("figure"));
    figure.appendChild(document.createElement("figcaption")).textContent = chart.title;
    offerSvg(figure, chart.title, () => plotlySvg(chart.title, figureOf(chart, false, 360)));
    charts.set(figure.appendChild(document.createElement("div")), chart);
    watcher.observe(figure.lastChild);
  }
}

for (const code of document.querySelectorAll(".code")) {
  addButton(code, "Copy", async (button) => {
    const text = code.querySelector("pre");
    getSelection().selectAllChildren(text); // which is left to the reader where the clipboard is refused
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
for (const figure of document.querySelectorAll(".gains")) {
  const { title, gains } = figure.dataset;
  offerSvg(figure, title, () => plotlySvg(title, gainsFigure(JSON.parse(gains))));
}
for (const figure of document.querySelectorAll(".maps figure")) {
  const text = () => new XMLSerializer().serializeToString(figure.querySelector("svg"));
  offerSvg(figure, figure.dataset.title, () => "data:image/svg+xml," + encodeURIComponent(text()));
}

const drawNear = () => near.forEach(draw);
let width = innerWidth;
addEventListener("resize", () => innerWidth !== width && ((width = innerWidth), drawNear()));
for (const source of [...boxes, dark]) source.addEventListener("change", drawNear);

// Paper has no folds, but folded charts are left out unless the reader has opened them.
let opened = [];
addEventListener("beforeprint", () => {
  opened = [...document.querySelectorAll("details:not([open]):not(:has(.charts))")];
  for (const fold of opened) fold.open = true;
  isPrinting = true;
  for (const element of charts.keys()) if (!element.closest("details:not([open])")) draw(element);
});
addEventListener("afterprint", () => {
  for (const fold of opened) fold.open = false;
  isPrinting = false;
  drawNear();
});
