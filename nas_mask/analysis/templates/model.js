// The chosen model: its weights and design, its errors, and how it differs from another.
const command = (name, ...trials) => [data.commands[name], ...trials.map((trial) => `--trial ${trial}`)].join(" ");
const settings = (part, model) => data[part].map((packed) => [packed[0], valueOf(packed, model)]).filter(([, value]) => value !== null);

function showModel(model) {
  const { trial } = model, shipped = data.shipped[trial], finalist = shipped?.finalist && shipped;
  byId("bar-text").textContent =
    `Trial ${trial}: mAP50-95 ${fixed(model.map)} in the search, ${tenths(model.fps)} FPS, ${whole(model.params)} parameters`;
  const resized = model.weights_of === null ? "" : `, the weights of trial ${model.weights_of} at another size`;
  byId("chosen-title").textContent = `Trial ${trial}${model.start ? `, the starting point ${model.start}` : resized}`;
  byId("chosen-weights").textContent = model.kept
    ? `This command exports ${shipped?.described ?? `trial ${trial}, with the search's weights of ${whole(data.steps)} steps`}:`
    : "Its weights were removed, as it was far from the front. This command trains it again, to full length:";
  byId("chosen-command").textContent = command(model.kept ? "export" : "finalize", trial);

  const searched = { ...model, steps: data.steps, split: data.split };
  const trainings = [["finalized", finalist, ORANGE], ["search", searched, BLUE]].filter(([, own]) => own);
  fillTable("chosen-scores", ["weights", "steps", "split", "mAP50", "mAP50-95"], trainings.map(([name, own], place) =>
    [name + (model.kept && !place ? " (exported)" : ""), whole(own.steps), own.split, fixed(own.map50), fixed(own.map)]));
  const series = trainings.filter(([, own]) => own.curve.length > 1).map(([name, { curve }, colour]) =>
    ({ name, colour, line: true, marker: "circle", size: 3, points: curve.map(([x, , y]) => ({ x, y })) }));
  byId("validation").hidden = !series.length;
  byId("no-validation").hidden = series.length > 0;
  chart("validation", { x: { title: "step", fromZero: true }, y: { title: "validation mAP50-95", fromZero: true }, series });

  fillTable("chosen-choices", ["axis", "choice"], settings("choices", model));
  for (const part of ["architecture", "recipe"]) {
    byId(`chosen-${part}`).textContent = settings(part, model).map((setting) => setting.join(": ")).join("\n");
  }

  const errors = data.errors[trial], problem = data.problems[trial];
  byId("errors-title").textContent = `Errors of trial ${trial}${finalist ? ", finalized" : ""}`;
  byId("errors").hidden = !errors;
  byId("no-errors").hidden = Boolean(errors);
  if (errors) return showErrors(errors);
  byId("no-errors-cause").textContent = problem ? `None can be shown: ${problem}. If the dataset has moved, add --data to this command:`
    : model.kept ? "This page holds the errors of other models. This command adds them:" : "They need its weights.";
  byId("no-errors-command").textContent = command("report", trial);
  byId("no-errors-command").hidden = !model.kept;
  fillTable("chosen-classes", ["class", "AP50-95 in the search"], (model.aps || []).map((ap, label) => [data.classes[label], fixed(ap)]));
}

function showDifferences(model, rival) {
  byId("differences").hidden = true;
  if (!rival || rival === model) {
    byId("gap").textContent = "Give another finished trial's number, or tick “beside” in the table, to see what differs.";
    return;
  }
  byId("gap").replaceChildren(...gapBetween(model, rival));
  const times = (a, b) => `× ${fixed(a / b, 2)}`, less = (a, b) => signed(a - b);
  const measured = COLUMNS.filter(([key]) => !["trial", "latency_ms", "size"].includes(key)).map(([key, title, format]) =>
    [title, format(model[key]), format(rival[key]), (format === fixed ? less : times)(model[key], rival[key])]);
  const classes = data.classes.map((name, label) => [`AP50-95 of ${name}`, model.aps?.[label], rival.aps?.[label]])
    .filter(([, a, b]) => Number.isFinite(a) && Number.isFinite(b))
    .sort(([, a, b], [, c, d]) => Math.abs(c - d) - Math.abs(a - b)).slice(0, 12)
    .map(([name, a, b]) => [name, fixed(a), fixed(b), less(a, b)]);
  const design = data.choices.map((packed) => [packed[0], valueOf(packed, model) ?? "–", valueOf(packed, rival) ?? "–", ""]);
  fillTable("differences", ["in the search", `trial ${model.trial}`, `trial ${rival.trial}`, "difference"],
    [...measured, ...classes, ...design.filter(([, a, b]) => a !== b)]);
}

function gapBetween(model, rival) {
  const gap = model.map - rival.map, { least, seeds } = data.noise;
  const stated = `Trial ${(gap < 0 ? rival : model).trial} leads by ${fixed(Math.abs(gap))} mAP50-95. `;
  if (!least) return [stated, "The noise could not be estimated."];
  if (Math.abs(gap) < least) return [stated, element("b", {}, "That is within noise"), `, which reaches about ${fixed(least)}.`];
  return [stated, element("b", {}, seeds ? "That exceeds the noise" : "That exceeds the noise of the images"), `, about ${fixed(least)}.`,
    seeds ? "" : " Seed noise is not measured yet, and may add to it."];
}
