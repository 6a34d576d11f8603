const { sections, steps, styles } = JSON.parse(document.getElementById("data").textContent);
const boxes = [...document.querySelectorAll("fieldset input")];
// Plotly reads some HTML in its labels.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function lineTraces(series, at) {
  const { label, colour, dash } = styles[at];
  const x = series.x ?? steps[at];
  const line = { color: colour, width: 2, dash: dash ? dash.replaceAll(/\d+/g, "$&px") : "solid" };
  const quiet = { mode: "lines", hoverinfo: "skip" };
  const traces = [{ x, y: series.y, name: asText(label), line, mode: x.length > 1 ? "lines" : "markers" }];
  if (series.low) {
    const edge = { ...quiet, x, line: { width: 0 } };
    traces.unshift({ ...edge, y: series.low }, { ...edge, y: series.high, fill: "tonexty", fillcolor: colour + "22" });
  }
  if (series.dots) traces.unshift({ ...quiet, ...series.dots, mode: "markers", marker: { color: colour, size: 4, opacity: 0.3 } });
  if (series.bold) {
    const part = (values) => values.slice(series.bold[0], series.bold[1] + 1);
    traces.push({ ...quiet, mode: "lines+markers", x: part(x), y: part(series.y), line: { color: colour, width: 5 } });
  }
  return traces;
}

function rowTraces({ values }, at, row) {
  const { label, colour } = styles[at];
  const symbol = values.length > 1 ? ["circle-open", "circle"] : "circle";
  const marker = { color: colour, size: 10, symbol, line: { width: 2, color: colour } };
  return [{ x: values, y: values.map(() => row), name: asText(label), mode: "lines+markers", marker, line: { color: colour }, hoverinfo: "x+name" }];
}

function draw(element, chart) {
  const shown = boxes.filter((box) => box.checked && box.value in chart.series).map((box) => box.value);
  const axis = (log) => ({ type: log ? "log" : "linear", gridcolor: "#ececec", zeroline: false, automargin: true, exponentformat: "e", nticks: 5, minorloglabels: "complete" });
  const layout = {
    height: chart.rows ? Math.max(170, 60 + 24 * shown.length) : element.closest(".small") ? 210 : 270,
    margin: { l: 10, r: 14, t: 8, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12 },
    showlegend: false,
    hoverlabel: { namelength: -1 },
    xaxis: { ...axis(chart.logX), title: { text: chart.x, standoff: 6 }, rangemode: chart.fromZero ? "tozero" : "normal" },
    yaxis: { ...axis(chart.logY), range: chart.window ? [...chart.window] : undefined },
  };
  if (chart.rows) {
    const ticktext = shown.map((at) => asText(styles[at].label.slice(0, 24)) + " ");
    Object.assign(layout.yaxis, { tickvals: shown.map((_, row) => row), ticktext, range: [shown.length - 0.5, -0.5] });
  }
  const traces = shown.flatMap((at, row) => (chart.rows ? rowTraces : lineTraces)(chart.series[at], at, row));
  element.style.height = layout.height + "px";
  Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

const figures = Object.entries(sections).flatMap(([id, charts]) =>
  charts.map((chart) => {
    const figure = document.getElementById(id).appendChild(document.createElement("figure"));
    figure.appendChild(document.createElement("figcaption")).textContent = chart.title;
    return [figure.appendChild(document.createElement("div")), chart];
  }),
);
const drawAll = () => figures.forEach(([element, chart]) => draw(element, chart));
boxes.forEach((box) => box.addEventListener("change", drawAll));
drawAll();
