// Scatter and line charts as SVG. Plotly would take 1.8 s to start, and 4.7 MB of the page.
const EDGE = { left: 54, right: 14, top: 12, bottom: 42 };
const MARKERS = {
  circle: (r) => `m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  diamond: (r) => `m0 ${-r}l${r} ${r}l${-r} ${r}l${-r} ${-r}z`,
  square: (r) => `m${-r} ${-r}h${2 * r}v${2 * r}h${-2 * r}z`,
};
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const resizes = new ResizeObserver((changes) => changes.forEach(({ target }) => target.drawnWidth === target.clientWidth || draw(target)));

/**
 * x, y: { title, log, range, fromZero }; y.room is kept free around each point, so that a new bar moves nothing
 * series: [{ name, colour, points: [{ x, y, reach, text, pick }], line, marker, size }]
 * rules: [{ x, text }], upright lines
 * labels: [{ x, y, text, frame }], of which as many are written as fit, from the first on
 */
function chart(id, parts) {
  const plot = Object.assign(byId(id), { parts: { rules: [], labels: [], ...parts } });
  resizes.observe(plot);
  draw(plot);
}

function scale({ log, range, fromZero }, values, zoomed, start, end) {
  const [to, from] = log ? [Math.log10, (value) => 10 ** value] : [(value) => value, (value) => value];
  const ends = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), fromZero ? 0 : values[0] ?? 1));
  let [low, high] = (zoomed ?? range ?? ends).map(to);
  const pad = zoomed || range ? 0 : 0.06 * (high - low) || 0.05;
  [low, high] = [fromZero && !zoomed ? 0 : low - pad, high + pad];
  const room = Math.max(2, Math.abs(end - start) / 60), ticks = [];
  if (log && high - low > 0.7) {
    const steps = [[1, 2, 5], [1, 3]].find((own) => own.length * (high - low) <= room) ?? [1];
    for (let decade = Math.floor(low); decade < high; decade++) ticks.push(...steps.map((step) => step * 10 ** decade));
  } else {
    const least = (from(high) - from(low)) / room * (log ? 1.3 : 0.8), decade = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].find((own) => own * decade >= least) * decade;
    for (let count = Math.ceil(from(low) / step); count * step <= from(high); count++) ticks.push(count * step);
  }
  const holds = (value) => low <= to(value) && to(value) <= high;
  const place = (value) => Math.round(10 * (start + (to(value) - low) / (high - low) * (end - start))) / 10;
  return Object.assign(place, { holds, ticks: ticks.filter(holds), value: (pixel) => from(low + (pixel - start) / (end - start) * (high - low)) });
}

function draw(plot) {
  const { x, y, series, rules, labels } = plot.parts, width = plot.drawnWidth = plot.clientWidth;
  if (!width) return;
  const height = plot.classList.contains("short") ? 240 : 320, [right, bottom] = [width - EDGE.right, height - EDGE.bottom];
  const drawn = series.filter(({ points }) => points.length), points = drawn.flatMap((own) => own.points);
  const across = scale(x, [...points, ...rules].map((own) => own.x), plot.zoom?.x, EDGE.left, right);
  const ends = (own) => [-1, 1].map((sign) => own.y + sign * Math.max(own.reach ?? 0, y.room ?? 0));
  const up = scale(y, points.flatMap(ends), plot.zoom?.y, bottom, EDGE.top);
  const seen = (own) => across.holds(own.x) && up.holds(own.y), at = (own) => `${across(own.x)} ${up(own.y)}`;
  const svg = shape("svg", { width, height, role: "img", "aria-label": `${y.title} against ${x.title}` });
  const add = (tag, attributes, text = "") => svg.appendChild(Object.assign(shape(tag, attributes), { textContent: text }));
  const upright = (left, top) => ({ transform: `translate(${left} ${top}) rotate(-90)` });

  add("path", { class: "grid", d: [...across.ticks.map((own) => `M${across(own)} ${EDGE.top}V${bottom}`), ...up.ticks.map((own) => `M${EDGE.left} ${up(own)}H${right}`)].join("") });
  for (const tick of across.ticks) add("text", { x: across(tick), y: bottom + 16, "text-anchor": "middle" }, compact(tick));
  for (const tick of up.ticks) add("text", { x: EDGE.left - 5, y: up(tick) + 4, "text-anchor": "end" }, compact(tick));
  add("text", { x: (EDGE.left + right) / 2, y: height - 6, "text-anchor": "middle" }, x.title);
  add("text", { ...upright(11, bottom / 2), "text-anchor": "middle" }, y.title);
  for (const rule of rules.filter((own) => across.holds(own.x))) {
    add("path", { class: "rule", d: `M${across(rule.x)} ${EDGE.top}V${bottom}` });
    add("text", upright(across(rule.x) - 4, bottom - 4), rule.text);
  }
  // One path a series, so that thousands of points cost the browser one element.
  for (const { points, colour, line, marker, size } of drawn) {
    const shown = points.filter(seen), within = (value) => Math.min(bottom, Math.max(EDGE.top, up(value)));
    const bars = shown.filter((own) => own.reach).map((own) => `M${across(own.x)} ${within(own.y - own.reach)}V${within(own.y + own.reach)}`);
    add("path", { stroke: colour, opacity: 0.5, d: bars.join("") });
    if (line) add("path", { class: "line", stroke: colour, d: shown.map((own, place) => (place ? "L" : "M") + at(own)).join("") });
    if (marker) add("path", { fill: colour, d: shown.map((own) => `M${at(own)}${MARKERS[marker](size)}`).join("") });
  }
  const taken = [];
  for (const label of labels.filter(seen)) {
    const [middle, line, length] = [across(label.x), up(label.y), 7.5 * label.text.length];
    if (label.frame) add("circle", { class: "frame", cx: middle, cy: line, r: 9, stroke: label.frame });
    const left = middle + 8 + length > width ? middle - 8 - length : middle + 8;
    if (taken.some(([from, to, other]) => left < to + 4 && from < left + length + 4 && Math.abs(line - other) < 16)) continue;
    taken.push([left, left + length, line]);
    add("text", { class: "label", y: line - 6, ...(left < middle ? { x: middle - 8, "text-anchor": "end" } : { x: left }) }, label.text);
  }
  plot.marks = points.filter(seen).map((point) => ({ point, left: across(point.x), top: up(point.y) }));
  const key = ({ name, colour }) => element("span", {}, element("i", { style: `background: ${colour}` }), name);
  const reset = element("button", { hidden: !plot.zoom, onclick: () => draw(Object.assign(plot, { zoom: null })) }, "Zoom out");
  const tip = element("div", { className: "tip", hidden: true });
  plot.replaceChildren(element("div", { className: "legend" }, ...drawn.filter((own) => own.name).map(key), reset), svg, tip);
  listen(plot, svg, tip, across, up);
}

// Pointing names the nearest point and a click picks it. Only a mouse zooms: a swipe must scroll.
function listen(plot, svg, tip, across, up) {
  const box = svg.appendChild(shape("path", { class: "zoom" }));
  let start = null;
  const place = (event) => {
    const { left, top } = svg.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const dragged = ([left, top]) => start && Math.min(Math.abs(left - start[0]), Math.abs(top - start[1])) > 8;
  function nearest([left, top]) {
    let best = null, least = 24;
    for (const mark of plot.marks) {
      const distance = Math.hypot(mark.left - left, mark.top - top);
      if (distance <= least) [best, least] = [mark, distance];
    }
    return best;
  }
  svg.onpointerdown = (event) => (start = event.pointerType === "mouse" ? place(event) : null);
  svg.onpointerleave = () => [start, tip.hidden] = [null, true];
  svg.onpointermove = (event) => {
    const here = place(event), mark = !dragged(here) && nearest(here);
    box.setAttribute("d", dragged(here) ? `M${start.join(" ")}H${here[0]}V${here[1]}H${start[0]}z` : "");
    tip.hidden = !mark;
    svg.style.cursor = mark?.point?.pick ? "pointer" : "";
    if (mark) tip.textContent = `${mark.point.text ?? ""} ${fixed(mark.point.y)} at ${compact(mark.point.x)}`;
  };
  svg.onclick = (event) => {
    const here = place(event), span = (own, side) => [start[side], here[side]].map(own.value).sort((a, b) => a - b);
    if (dragged(here)) draw(Object.assign(plot, { zoom: { x: span(across, 0), y: span(up, 1) } }));
    else nearest(here)?.point.pick?.();
    start = null;
  };
}
