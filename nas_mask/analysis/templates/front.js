// The filters, the two plots of the front, and the table of trials.
const COLUMNS = [
  // key, title, format, and whether the greatest comes first
  ["trial", "trial", String, false],
  ["map50", "mAP50", fixed, true],
  ["map", "mAP50-95", fixed, true],
  ["latency_ms", "ms", (value) => fixed(value, 2), false],
  ["fps", "FPS", tenths, true],
  ["params", "parameters", whole, false],
  ["macs", "MMACs", (value) => tenths(value / 1e6), false],
  ["size", "input", String, false],
];
const PAGE = 100, MOST_BARS = 40;
const byTrial = new Map(data.models.map((model, place) => [model.trial, Object.assign(model, { place, fps: 1000 / model.latency_ms })]));
const view = { trial: data.picked, rival: null, sort: "latency_ms", falling: false, rows: PAGE, passing: data.models };
const filters = [];

// `data.choices`, `.architecture` and `.recipe` list [key, distinct values, each model's place among them].
const valueOf = ([, values, places], model) => values[places[model.place] ?? 0];

function addFilters() {
  const { fps, params, map } = byId("filters").elements;
  filters.push(
    { key: "fps", input: fps, passes: (model, least) => model.fps >= least },
    { key: "params", input: params, passes: (model, most) => model.params <= 1000 * most },
    { key: "map", input: map, passes: (model, least) => model.map >= least },
  );
  for (const packed of data.choices.filter(([, values]) => values.length > 1)) {
    const [name, values] = packed, labels = values.filter((value) => value !== null);
    labels.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const input = element("select", {}, new Option("any", ""), ...labels.map((label) => new Option(label, label)));
    byId("choice-filters").append(element("label", {}, `${name} `, input));
    filters.push({ key: `choice.${name}`, input, passes: (model, label) => valueOf(packed, model) === label });
  }
}

function applyFilters() {
  const active = filters.map(({ input, passes }) => [passes, input.value]).filter(([, value]) => value !== "");
  view.passing = data.models.filter((model) => active.every(([passes, value]) => passes(model, value)));
  byId("passing").textContent = `${whole(view.passing.length)} of ${whole(data.models.length)} trials`;
  // Otherwise a filter that the whole front fails would seem to leave nothing.
  if (view.passing.length && !view.passing.some((model) => model.front)) byId("show-all").checked = true;
  restartTable();
}

const PLOTS = [
  ["by-fps", "FPS of the network alone", (model) => 1000 / model.latency_ms, {}],
  ["by-params", "parameters", (model) => model.params, data.referenceParams],
];

function drawFronts() {
  const [front, others] = [true, false].map((on) => view.passing.filter((model) => model.front === on));
  const [retrained, given] = [false, true].map((own) => data.compared.filter((model) => model.given === own));
  const frames = new Map([[byTrial.get(view.rival), PINK], [byTrial.get(view.trial), INK]]);
  const framed = [...frames.keys()].reverse().filter((model) => view.passing.includes(model));
  for (const [id, title, measure, references] of PLOTS) {
    const layer = (name, models, colour, marker, size) => ({
      name, colour, marker, size: models.length > MOST_BARS ? 0.6 * size : size,
      points: models.filter(measure).map((model) => ({
        x: measure(model), y: model.map, text: `${model.name ?? `trial ${model.trial}`}:`,
        reach: model.name ? model.map_spread : (models.length <= MOST_BARS || frames.has(model)) * data.noise.least / 2,
        pick: model.name ? null : () => choose({ trial: model.trial }),
      })),
    });
    chart(id, {
      x: { title, log: true }, y: { title: "mAP50-95", room: data.noise.least / 2 },
      series: [
        layer("other trials", others, GREY, "circle", 3.5),
        layer("front", front, BLUE, "circle", 5),
        layer(`retrained, on ${data.comparedOn}`, retrained, ORANGE, "diamond", 6.5),
        layer(`yours, on ${data.comparedOn}`, given, GREEN, "square", 5),
      ],
      rules: Object.entries(references).map(([text, x]) => ({ x, text })),
      labels: [...new Set([...framed, ...data.compared, ...front])].filter(measure).map((model) =>
        ({ x: measure(model), y: model.map, text: model.name?.split("/").at(-1) ?? String(model.trial), frame: frames.get(model) })),
    });
  }
}

function addTableHead() {
  const sorters = COLUMNS.map(([key, title, , falling]) => element("button", {
    onclick() {
      Object.assign(view, { sort: key, falling: key === view.sort ? !view.falling : falling });
      restartTable();
      remember();
    },
  }, title));
  byId("models").tHead.append(rowOf("th", ["show", ...sorters, "front", "beside"]));
}

function restartTable() {
  view.rows = PAGE;
  drawTable();
  byId("models-scroll").scrollTop = 0;
}

function drawTable() {
  const { tHead, tBodies: [body] } = byId("models"), all = byId("show-all").checked;
  COLUMNS.forEach(([key], place) => {
    tHead.rows[0].cells[place + 1].ariaSort = key === view.sort ? (view.falling ? "descending" : "ascending") : null;
  });
  const area = (size) => String(size).split("x").reduce((first, side) => first * side) ** (typeof size === "number" ? 2 : 1);
  const rank = (model) => (view.falling ? -1 : 1) * (view.sort === "size" ? area(model.size) : model[view.sort]);
  const listed = view.passing.filter((model) => all || model.front || model.trial === view.trial).sort((a, b) => rank(a) - rank(b));
  body.replaceChildren(...listed.slice(0, view.rows).map((model) => {
    // Radio buttons, so that the arrow keys walk the table.
    const radio = (name, verb) => element("input", {
      type: "radio", name, ariaLabel: `${verb} trial ${model.trial}`, onchange: () => choose({ [name]: model.trial }),
    });
    const figures = COLUMNS.map(([key, , format]) => format(model[key]));
    const row = rowOf("td", [radio("trial", "Show"), ...figures, model.front ? "★" : "", radio("rival", "Compare with")]);
    row.classList.toggle("front", model.front);
    row.dataset.trial = model.trial;
    row.onclick = ({ target }) => target.tagName === "INPUT" || choose({ [target === row.lastChild ? "rival" : "trial"]: model.trial });
    return row;
  }));
  byId("more").hidden = listed.length <= view.rows;
  byId("more").textContent = `List more (${whole(listed.length - view.rows)} left)`;
  markTable();
}

// Returns whether the chosen trial is listed.
function markTable() {
  for (const row of byId("models").tBodies[0].rows) {
    for (const input of row.querySelectorAll("input")) input.checked = view[input.name] === Number(row.dataset.trial);
    row.classList.toggle("chosen", view.trial === Number(row.dataset.trial));
  }
  return Boolean(byId("models").querySelector(".chosen"));
}
