// One model's errors: tables, curves, and close-ups with the boxes marked.
const BACKGROUND = -1;
const KINDS = { miss: "Worst misses", "false alarm": "Worst false alarms", confusion: "Worst confusions" };
const OVERVIEW = 8;

function showErrors(errors) {
  const names = data.classes, share = (part, all) => (all ? fixed(part / all, 2) : "–");
  byId("errors-summary").textContent =
    `On ${whole(errors.images)} images of the ${errors.split} split: mAP50 ${fixed(errors.map50)}, mAP50-95 ${fixed(errors.map)}. ` +
    `At threshold ${errors.threshold}: precision ${fixed(errors.precision, 2)}, recall ${fixed(errors.recall, 2)}, as means over the classes.`;
  fillTable("by-class", ["class", "boxes", "detections", "precision", "recall", "AP50", "AP50-95"],
    errors.classes.map(([label, boxes, detections, hits, ap50, ap]) =>
      [names[label], whole(boxes), whole(detections), share(hits, detections), share(hits, boxes), fixed(ap50), fixed(ap)]));
  fillTable("by-size", ["size", "boxes", "mAP50", "mAP50-95"],
    errors.sizes.map(([size, boxes, map50, map]) => [size, whole(boxes), fixed(map50), fixed(map)]));
  showMatrix(errors);
  byId("counts").classList.toggle("stacked", errors.detailed.length > 6);

  const menu = byId("error-class"), before = menu.value;
  const all = errors.classes.length > errors.detailed.length ? `the ${errors.detailed.length} weakest classes` : "all classes";
  menu.replaceChildren(new Option(all, ""), ...errors.detailed.map((label) => new Option(names[label], label, false, `${label}` === before)));
  menu.onchange = () => showClass(errors, menu.value === "" ? null : Number(menu.value));
  menu.onchange();

  byId("no-photos").textContent = data.noPhotos ?? "";
  byId("doubt-pictures").replaceChildren(...errors.doubts.slice(0, OVERVIEW).map(picture));
  if (!errors.doubts.length) byId("doubt-pictures").append(element("p", {}, "None."));
  fillTable("doubts", ["file", "doubt", "what", "left, top, right, bottom"], errors.doubts.map((own) =>
    [own.file, own.cause, described(own), (own.labelled ?? own.detected).map(Math.round).join(", ")]));
}

function showMatrix({ matrix, detailed, classes }) {
  const names = [...detailed.map((label) => data.classes[label]), "other classes", "background"];
  const last = names.length - 1, others = last - 1;
  const places = names.map((_, place) => place).filter((place) => place !== others || classes.length > detailed.length);
  fillTable("matrix", ["", ...places.map((place) => breakable(names[place]))], places.map((row) =>
    [names[row], ...places.map((column) => (row === last && column === last ? "" : whole(matrix[row][column])))]));
  places.forEach((row, line) => {
    const total = matrix[row].reduce((sum, count) => sum + count) || 1;
    places.forEach((column, cell) => {
      const colour = row === column ? "0 114 178" : "213 94 0";
      byId("matrix").rows[line + 1].cells[cell + 1].style.background = `rgb(${colour} / ${0.55 * matrix[row][column] / total})`;
    });
  });
}

function showClass(errors, label) {
  const figures = label === null ? errors.mean : errors.points[label], [, recall] = figures, range = [0, 1];
  chart("by-threshold", {
    x: { title: "score threshold", range }, y: { title: label === null ? "mean over all classes" : data.classes[label], range },
    rules: [{ x: errors.threshold, text: "threshold" }],
    series: [["precision", BLUE], ["recall", ORANGE], ["F1", INK]].map(([name, colour], row) => ({
      name, colour, line: true, // Where nothing is found, precision means nothing.
      points: figures[row].map((y, place) => ({ x: errors.thresholds[place], y, text: name })).filter((_, place) => row || recall[place]),
    })),
  });
  const labels = label === null ? errors.detailed : [label];
  chart("curves", {
    x: { title: "recall", range }, y: { title: "precision at IoU 0.5", range },
    series: labels.filter((own) => own in errors.curves).map((own) => ({
      name: data.classes[own], colour: PALETTE[errors.detailed.toSorted((a, b) => a - b).indexOf(own) % PALETTE.length], line: true,
      points: errors.curves[own].map((y, place) => ({ x: place / 100, y, text: data.classes[own] })),
    })),
  });
  byId("mistakes").replaceChildren(...Object.entries(KINDS).flatMap(([kind, title]) => {
    // Each class's worst comes before any class's second worst.
    const byClass = labels.map((own) => errors.worst.filter((mistake) => mistake.kind === kind && mistake.owner === own));
    const ranked = byClass.flatMap((own) => own.map((mistake, rank) => [rank, mistake])).sort(([a], [b]) => a - b);
    const pictures = ranked.slice(0, Math.max(OVERVIEW, labels.length)).map(([, mistake]) => picture(mistake));
    return [element("h3", {}, title), element("div", { className: "gallery" }, ...(pictures.length ? pictures : ["None."]))];
  }));
}

function described({ label, guess, score }) {
  const parts = [
    label !== BACKGROUND && `labelled ${data.classes[label]}`,
    guess !== BACKGROUND && `detected ${data.classes[guess]} at ${fixed(score, 2)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function picture(mistake) {
  const [, x, y, side] = mistake.window, photo = data.photos[mistake.window.join("-")];
  const drawing = shape("svg", { viewBox: `${x} ${y} ${side} ${side}`, role: "img", "aria-label": described(mistake) });
  if (photo) drawing.append(shape("image", { x, y, width: side, height: side, href: `data:image/jpeg;base64,${photo}` }));
  for (const kind of ["labelled", "detected"].filter((own) => mistake[own])) {
    const [left, top, right, bottom] = mistake[kind], box = { x: left, y: top, width: right - left, height: bottom - top };
    drawing.append(shape("rect", box), shape("rect", { ...box, class: kind }));
  }
  const noRoom = photo || data.noPhotos ? "" : " (no room for its photograph)";
  const caption = [element("b", {}, mistake.cause), `: ${described(mistake)}`, noRoom, element("div", { className: "file", title: mistake.file }, mistake.file.split("/").at(-1))];
  return element("figure", {}, drawing, element("figcaption", {}, ...caption));
}
