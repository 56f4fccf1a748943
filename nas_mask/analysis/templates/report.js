"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const BLUE = "#0072b2", GREY = "#b5bac1", ORANGE = "#d55e00";
const whole = (value) => Math.round(value).toLocaleString("en");
const COLUMNS = [
  ["trial", "trial", String],
  ["map50", "mAP50", (value) => value.toFixed(3)],
  ["map", "mAP50-95", (value) => value.toFixed(3)],
  ["latency_ms", "ms", (value) => value.toFixed(2)],
  ["fps", "FPS", whole],
  ["params", "parameters", whole],
  ["macs", "MMACs", (value) => whole(value / 1e6)],
  ["size", "input", String],
];
const view = { key: "latency_ms", direction: 1, chosen: data.knee };

// Plotly reads a little HTML in labels.
const asText = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

function plot(id, traces, x, y, more) {
  const layout = {
    margin: { l: 60, r: 15, t: 60, b: 45 }, hovermode: "closest",
    legend: { orientation: "h", y: 1, yanchor: "bottom" }, xaxis: x, yaxis: y, ...more,
  };
  // Named one by one, since Plotly's own set has a button that shares the chart online.
  const modeBarButtons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]];
  return Plotly.react(id, traces, layout, { displaylogo: false, responsive: true, modeBarButtons });
}
const titled = (text, more) => ({ title: { text }, automargin: true, ...more });

function addRow(parent, tag, texts) {
  const row = parent.insertRow();
  for (const text of texts) row.appendChild(document.createElement(tag)).textContent = text;
  return row;
}

// Plotly's own ticks collide on a log axis of about one decade.
function logTicks(traces) {
  const values = traces.flatMap((trace) => trace.x);
  return Math.max(...values) > 5 * Math.min(...values) ? { dtick: "D2" } : {};
}

function drawFront(id, title, measure, lines) {
  const points = (name, models, marker, labelled) => ({
    name, marker, x: models.map(measure), y: models.map((model) => model.map),
    text: models.map((model) => asText(model.name ?? String(model.trial))),
    customdata: models.map((model) => model.trial), textposition: "top center", cliponaxis: false,
    mode: labelled && models.length <= 20 ? "markers+text" : "markers",
    hovertemplate: "%{text}: %{y:.3f} at %{x:,.0f}<extra></extra>",
  });
  const traces = [
    points("other trials", data.models.filter((model) => !model.front), { color: GREY, size: data.models.length > 200 ? 4 : 7 }, false),
    points("front", data.models.filter((model) => model.front), { color: BLUE, size: 10 }, true),
    points(`retrained, on ${data.comparedOn}`, data.compared, { color: ORANGE, size: 10, symbol: "diamond" }, true),
  ];
  const scores = data.models.map((model) => model.map);
  for (const [name, x] of Object.entries(lines)) {
    traces.push({
      x: [x, x], y: [Math.min(...scores), Math.max(...scores)], text: [name, ""], mode: "lines+text",
      textposition: "top left", line: { color: ORANGE, dash: "dot", width: 1 }, showlegend: false, hoverinfo: "skip",
    });
  }
  plot(id, traces, titled(title, { type: "log", tickformat: "~s", ...logTicks(traces) }), titled("mAP50-95")).then((element) =>
    element.on("plotly_click", (event) => {
      if (Number.isInteger(event.points[0].customdata)) choose(event.points[0].customdata);
    }));
}

function drawTable() {
  const { tHead: head, tBodies: [body] } = byId("models");
  head.replaceChildren();
  body.replaceChildren();
  [...addRow(head, "th", COLUMNS.map(([, title]) => title)).cells].forEach((cell, place) => {
    const [key] = COLUMNS[place];
    if (key === view.key) cell.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
    cell.onclick = () => {
      Object.assign(view, { key, direction: key === view.key ? -view.direction : 1 });
      drawTable();
    };
  });
  const shown = data.models.filter((model) => model.front || model.trial === view.chosen || byId("show-all").checked);
  for (const model of shown.sort((a, b) => view.direction * (a[view.key] - b[view.key]))) {
    const row = addRow(body, "td", COLUMNS.map(([key, , format]) => format(model[key])));
    row.className = model.trial === view.chosen ? "chosen" : "";
    row.onclick = () => choose(model.trial);
  }
}

function choose(trial) {
  const model = data.models.find((own) => own.trial === trial);
  const classes = Object.entries(model.perClass);
  const asYaml = ([key, value]) => `${key}: ${Array.isArray(value) ? `[${value.join(", ")}]` : value}`;
  view.chosen = trial;
  byId("chosen-title").textContent = `Trial ${trial}`;
  byId("chosen-export").textContent = `${data.export} --trial ${trial}`;
  byId("chosen-architecture").textContent = Object.entries(model.architecture).map(asYaml).join("\n");
  const table = byId("chosen-classes");
  table.replaceChildren();
  addRow(table, "th", ["class", "AP50", "AP50-95"]);
  for (const [name, [ap50, ap]] of classes) addRow(table, "td", [name, ap50.toFixed(3), ap.toFixed(3)]);
  byId("curves").hidden = !model.front;
  const curves = classes.map(([name, [, , precisions]]) => ({
    name: asText(name), y: precisions ?? [], x0: 0, dx: 0.01, mode: "lines", line: { color: data.colours[name] },
  }));
  plot("curves", curves, titled("recall", { range: [0, 1] }), titled("precision at IoU 0.5", { range: [0, 1.02] }), { showlegend: true });
  drawTable();
}

drawFront("by-fps", "FPS", (model) => 1000 / model.latency_ms, {});
drawFront("by-params", "parameters", (model) => model.params, data.referenceParams);
plot("hypervolume", [{ x: data.minutes, y: data.hypervolume, line: { shape: "hv", color: BLUE } }],
  titled("minutes"), titled("hypervolume"));
if (byId("importances")) {
  const shares = Object.entries(data.importances);
  plot("importances", [{ type: "bar", x: shares.map(([axis]) => asText(axis)), y: shares.map(([, share]) => share), marker: { color: BLUE } }],
    { type: "category", automargin: true }, titled("importance for mAP50-95"));
}
if (data.firstRung) {
  const [trials, early, final] = [0, 1, 2].map((place) => data.firstRung.scores.map((row) => row[place]));
  plot("first-rung", [{ x: early, y: final, text: trials.map(String), mode: "markers", marker: { color: BLUE, size: 8 } }],
    titled(`mAP50-95 after ${data.firstRung.steps} steps`), titled("mAP50-95 at the end"));
}
byId("show-all").onchange = drawTable;
choose(data.knee);
