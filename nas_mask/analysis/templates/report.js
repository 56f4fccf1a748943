// Starts the page, and keeps what was chosen in its address, for a reload or a bookmark.
function choose(changes) {
  Object.assign(view, changes);
  const model = byTrial.get(view.trial);
  if ("trial" in changes) showModel(model);
  if (document.activeElement !== byId("rival")) byId("rival").value = view.rival ?? "";
  showDifferences(model, byTrial.get(view.rival));
  if (!markTable()) drawTable();
  drawFronts();
  remember();
}

function remember() {
  const { trial, rival, sort, falling } = view;
  const kept = Object.entries({ trial, rival, sort, falling, all: byId("show-all").checked });
  kept.push(...filters.map(({ key, input }) => [key, input.value]));
  history.replaceState(null, "", `#${new URLSearchParams(kept.filter(([, value]) => value || value === 0))}`);
}

function recall() {
  const kept = new URLSearchParams(location.hash.slice(1));
  const trial = (key) => byTrial.get(parseInt(kept.get(key), 10))?.trial;
  for (const { key, input } of filters) input.value = kept.get(key) ?? "";
  byId("filters").querySelector("details").open = [...kept.keys()].some((key) => key.startsWith("choice."));
  byId("show-all").checked = kept.has("all");
  const sort = COLUMNS.some(([key]) => key === kept.get("sort")) ? kept.get("sort") : "latency_ms";
  Object.assign(view, { trial: trial("trial") ?? data.picked, rival: trial("rival") ?? null, sort, falling: kept.has("falling") });
  applyFilters();
  choose({ trial: view.trial });
}

let typing;
function filtersChanged() {
  clearTimeout(typing);
  typing = setTimeout(() => [applyFilters(), drawFronts(), remember()], 150);
}

addFilters();
addTableHead();
byId("filters").oninput = filtersChanged;
byId("filters").onsubmit = (event) => event.preventDefault();
byId("clear-filters").onclick = () => [byId("filters").reset(), filtersChanged()];
byId("show-all").onchange = () => [restartTable(), remember()];
byId("more").onclick = () => {
  view.rows += 5 * PAGE;
  drawTable();
};
byId("rival").oninput = ({ target }) => choose({ rival: byTrial.get(target.valueAsNumber)?.trial ?? null });
for (const button of document.querySelectorAll("[data-go]")) {
  button.onclick = () => {
    const heading = byId(button.dataset.go);
    heading.scrollIntoView();
    heading.focus({ preventScroll: true });
  };
}
addEventListener("hashchange", recall);
recall();

const { minutes, areas } = data.progress;
const stairs = minutes.flatMap((x, place) => [{ x, y: areas[place - 1] ?? areas[0] }, { x, y: areas[place] }]);
chart("hypervolume", { x: { title: "minutes", fromZero: true }, y: { title: "hypervolume" }, series: [{ colour: BLUE, line: true, points: stairs }] });
if (data.firstRung) {
  const points = data.firstRung.scores.map(([trial, x, y]) => ({ x, y, text: `trial ${trial}:` }));
  chart("first-rung", {
    x: { title: `mAP50-95 after ${data.firstRung.steps} steps` }, y: { title: "mAP50-95 at the end" },
    series: [{ colour: BLUE, marker: "circle", size: 4, points }],
  });
}
