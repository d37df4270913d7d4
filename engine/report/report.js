"use strict";
// Draws the page from the JSON in #data. Names come from users, so they only ever become text nodes.

const { runs, clipsAbove, differences } = JSON.parse(document.getElementById("data").textContent);

// Okabe and Ito's colours, which stay apart under colour blindness.
const RUN_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c"];
const RANGE_BANDS = [
  { upTo: 1 / 256, colour: "#d9e6f2", label: "under 0.4%" },
  { upTo: 1 / 16, colour: "#9cc3e4", label: "to 6%" },
  { upTo: 1 / 2, colour: "#5a9bd0", label: "to 50%" },
  { upTo: clipsAbove, colour: "#24689f", label: "to 100%" },
  { upTo: 2, colour: "#f0b445", label: "clips, up to 200%" },
  { upTo: Infinity, colour: "#c8321e", label: "clips, beyond 200%" },
];
const KIND_TITLES = new Map([["input", "Inputs"], ["weight", "Weights"], ["grad", "Gradients"]]);
// What the curves can be drawn against. Each but the steps is itself a curve of a run.
const MEASURES = [{ unit: "steps" }, ...["seconds", "tokens", "epochs"].map((unit) => ({ unit, totals: unit }))];
const CLIPPED_SHOWN = 10;
const GAP_POINTS = 40;

runs.forEach((run, index) => {
  run.colour = RUN_COLOURS[index % RUN_COLOURS.length];
  run.dashes = index < RUN_COLOURS.length ? "none" : "5 3";
  run.lossGap = index === 0 ? [] : gapBetween(run.loss, runs[0].loss);
});

// The sum of a curve up to each of its steps.
function runningSums(curve) {
  let [sum, previous] = [0, 0];
  return new Map([[0, 0], ...curve.map(([step, value]) => {
    sum += value * (step - previous);
    previous = step;
    return [step, sum];
  })]);
}

// Curves that lie on top of each other are told apart by the relative difference of their means. Each is over a stretch
// between steps that both have, long enough to calm the noise of single batches.
function gapBetween(curve, baseline) {
  const [own, theirs] = [runningSums(curve), runningSums(baseline)];
  const shared = [...own.keys()].filter((step) => theirs.has(step));
  const stretch = shared.at(-1) / GAP_POINTS;
  const ends = shared.filter((step, index) => index + 1 === shared.length ||
                                              Math.ceil(shared[index + 1] / stretch) > Math.ceil(step / stretch));
  const between = (sums, index) => sums.get(ends[index + 1]) - sums.get(ends[index]);
  return ends.slice(1).map((step, index) => [step, between(own, index) / between(theirs, index) - 1])
    .filter(([, gap]) => Number.isFinite(gap));
}

// A curve with its steps in another measure, which is taken to grow evenly between the points that are known.
function against(run, key, { totals }) {
  if (!totals) return run[key];
  if (run[totals].length === 0) return [];
  const known = [[0, 0], ...run[totals]];
  return run[key].map(([step, value]) => {
    const next = known.findIndex(([knownStep], index) => index > 0 && knownStep >= step);
    if (next < 0) return [known.at(-1)[1], value];
    const [[firstStep, first], [lastStep, last]] = known.slice(next - 1, next + 1);
    return [first + ((last - first) * (step - firstStep)) / (lastStep - firstStep || 1), value];
  });
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const swatch = (colour, text) => html("span", {}, html("span", { class: "swatch", style: `background: ${colour}` }), text);

function table(headings, rows) {
  const line = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, line("th", headings), ...rows.map((cells) => line("td", cells)));
}

const whole = (value) => (value === null ? "–" : Math.round(value).toLocaleString("en"));
const decimals = (value) => (value === null ? "–" : value.toFixed(4));
const percent = (share) => (share === null ? "not finite" : `${short(share * 100)}%`);
const change = (share) => `${share === 0 ? "" : share < 0 ? "−" : "+"}${Number(Math.abs(share * 100).toPrecision(3))}%`;

function short(value) {
  if (value !== 0 && Math.abs(value) < 0.01) return Number(value.toPrecision(3)).toExponential();
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 });
}

function drawSummary() {
  const compared = (run, key, format) => {
    const comparable = key === "medianSpeed" || run.lastStep === runs[0].lastStep;
    if (run === runs[0] || !comparable || run[key] === null || !runs[0][key]) return format(run[key]);
    return `${format(run[key])} (${change(Number((run[key] / runs[0][key] - 1).toFixed(3)))})`;
  };
  const headings = ["Run", "Precision", "Steps", "Skipped", "Tokens", "Epochs", "Seconds", "Final loss", "Final validation", "Best validation", "Median tokens/s"];
  const rows = runs.map((run) => [
    swatch(run.colour, run.name), run.precision || "–", whole(run.lastStep), whole(run.skippedSteps),
    ...[run.tokens, run.epochs, run.seconds].map((curve) => (curve.length > 0 ? short(curve.at(-1)[1]) : "–")),
    compared(run, "finalLoss", decimals), compared(run, "finalValLoss", decimals), compared(run, "bestValLoss", decimals),
    compared(run, "medianSpeed", whole),
  ]);
  const note = "The final loss is the mean of the last 1% of the steps." +
               (runs.length > 1 ? " Percentages are against the first run; for losses, only if it has as many steps." : "");
  const summary = fill(document.getElementById("summary"), {}, [table(headings, rows), html("p", { class: "note" }, note)]);
  if (differences.length === 0) return;
  summary.after(html("details", { class: "card", ...(differences.length <= 6 && { open: "" }) },
                     html("summary", {}, `Settings that differ: ${differences.length}`),
                     table(["", ...runs.map((run) => swatch(run.colour, run.name))],
                           differences.map((row) => row.map((cell) => cell || "–")))));
}

// Maps [low, high] to [start, end] in pixels, with ticks at round values.
function linearAxis(low, high, start, end, leastSpacing = 0) {
  const rough = (high - low) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const spacing = Math.max(leastSpacing, power * [1, 2, 5, 10].find((factor) => power * factor >= rough));
  const ticks = [];
  for (let index = Math.ceil(low / spacing); index * spacing <= high; ++index) ticks.push(index * spacing + 0);
  return { ticks, at: (value) => start + ((value - low) / (high - low)) * (end - start) };
}

// A logarithmic axis keeps the end of a curve readable beside its start, where they differ tenfold.
function valueAxis(values, fromZero, start, end) {
  const low = Math.min(...values, fromZero ? 0 : Infinity);
  const high = Math.max(...values, fromZero ? 0 : -Infinity);
  if (low <= 0 || high / low < 10) {
    const margin = (high - low) * 0.05 || Math.abs(high) * 0.05 || 1;
    return linearAxis(low === 0 && high > 0 ? 0 : low - margin, high + margin, start, end);
  }
  const [first, last] = [Math.log10(low / 1.1), Math.log10(high * 1.1)];
  const ticks = [];
  for (let power = Math.floor(first); power <= last; power += Math.ceil((last - first) / 8)) {
    for (const factor of last - first < 3 ? [1, 2, 5] : [1]) ticks.push(factor * 10 ** power);
  }
  const { at } = linearAxis(first, last, start, end);
  return { ticks: ticks.filter((tick) => tick >= 10 ** first && tick <= 10 ** last), at: (value) => at(Math.log10(value)) };
}

function curveCard({ key, title, fromZero, tickText = short, valueText = tickText }, measure) {
  const card = html("div", { class: "card" }, html("h3", {}, title));
  const shown = runs.map((run) => ({ ...run, curve: against(run, key, measure) })).filter((run) => run.curve.length > 0);
  if (shown.length === 0) return fill(card, {}, [html("p", {}, "Nothing recorded yet.")]);

  const [width, height, left, right, top, bottom] = [560, 250, 50, 544, 8, 226];
  const end = Math.max(...runs.map((run) => (measure.totals ? run[measure.totals].at(-1)?.[1] ?? 0 : run.lastStep))) || 1;
  const x = linearAxis(0, end, left, right, measure.totals ? 0 : 1);
  const y = valueAxis(shown.flatMap((run) => run.curve.map(([, value]) => value)), fromZero, bottom, top);
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} by ${measure.unit}` });
  for (const tick of y.ticks) {
    chart.append(svg("line", { class: tick === 0 ? "zero" : "", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
                 svg("text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, tickText(tick)));
  }
  for (const tick of x.ticks) {
    chart.append(svg("text", { x: x.at(tick), y: bottom + 16, "text-anchor": "middle" }, tick ? short(tick) : `0 ${measure.unit}`));
  }
  for (const run of shown) {
    const points = run.curve.map(([place, value]) => [x.at(place), y.at(value)]);
    chart.append(svg("polyline", { points: points.join(" "), stroke: run.colour, "stroke-dasharray": run.dashes }));
    if (points.length <= 40) chart.append(...points.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5, fill: run.colour })));
  }

  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom, visibility: "hidden" });
  const legend = html("div", { class: "legend" });
  const readAt = (place) => legend.replaceChildren(...shown.map((run) => {
    const [nearest, value] = run.curve.reduce((a, b) => (Math.abs(b[0] - place) < Math.abs(a[0] - place) ? b : a));
    const when = measure.totals ? `${short(nearest)} ${measure.unit}` : `step ${whole(nearest)}`;
    return swatch(run.colour, `${run.name}: ${valueText(value)} at ${when}`);
  }));
  chart.addEventListener("pointermove", (event) => {
    const box = chart.getBoundingClientRect();
    const position = Math.min(right, Math.max(left, ((event.clientX - box.left) / box.width) * width));
    fill(cursor, { x1: position, x2: position, visibility: "visible" }, []);
    readAt(((position - left) / (right - left)) * end);
  });
  chart.addEventListener("pointerleave", () => {
    cursor.setAttribute("visibility", "hidden");
    readAt(end);
  });
  chart.append(cursor);
  readAt(end);
  return fill(card, {}, [chart, legend]);
}

// A row a layer, and a column for each stretch of steps.
function heatMap(run, kind) {
  const rows = run.scaleRows.filter((row) => row.kind === kind);
  const left = Math.min(160, 8 + 6.2 * Math.max(...rows.map((row) => row.layer.length)));
  const [width, rowHeight] = [380, 14];
  const cellWidth = (width - left) / run.scaleColumns.length;
  const bottom = rows.length * rowHeight;
  const map = svg("svg", { viewBox: `0 0 ${width} ${bottom + 18}`, "shape-rendering": "crispEdges" });
  rows.forEach((row, index) => {
    const y = index * rowHeight;
    map.append(svg("text", { x: left - 6, y: y + 11, "text-anchor": "end" }, row.layer));
    row.rangeUsed.forEach((share, column) => {
      if (share < 0) return;
      const { colour } = RANGE_BANDS.find((band) => (share ?? Infinity) <= band.upTo);
      const tip = svg("title", {}, `${row.layer}, step ${whole(run.scaleColumns[column])}: ${percent(share)}`);
      map.append(svg("rect", { x: left + column * cellWidth, y, width: cellWidth, height: rowHeight - 1, fill: colour }, tip));
    });
  });
  map.append(svg("text", { x: left, y: bottom + 13 }, `step ${whole(run.scaleColumns[0])}`),
             svg("text", { x: width, y: bottom + 13, "text-anchor": "end" }, whole(run.scaleColumns.at(-1))));
  return html("div", {}, html("p", {}, KIND_TITLES.get(kind) ?? kind), map);
}

function clippedList(run) {
  if (run.clipped.length === 0) return [html("p", {}, `No tensor clipped in ${whole(run.scaleSamples)} samples.`)];
  const rows = run.clipped.slice(0, CLIPPED_SHOWN).map(({ name, times, worst: [step, share] }) =>
    [name, `${whole(times)} of ${whole(run.scaleSamples)}`, percent(share), whole(step)]);
  const list = table(["Tensor that clipped", "Samples", "Worst", "At step"], rows);
  const more = run.clipped.length - rows.length;
  return more > 0 ? [list, html("p", {}, `${whole(more)} more clipped by less.`)] : [list];
}

function drawScales() {
  const shown = runs.filter((run) => run.scaleRows.length > 0);
  if (shown.length === 0) return;
  document.getElementById("scales").append(
    html("h2", {}, "FP8 scale health"),
    html("p", {}, "The share of the FP8 range that each layer's largest value used. A little clipping is normal with " +
                  "delayed scaling. Where it is heavy and lasts, raise fp8.margin or set fp8.recipe to current."),
    html("div", { class: "legend" }, ...RANGE_BANDS.map((band) => swatch(band.colour, band.label))),
    ...shown.map((run) => {
      const maps = [...new Set(run.scaleRows.map((row) => row.kind))].map((kind) => heatMap(run, kind));
      return html("div", { class: "card" }, html("h3", {}, swatch(run.colour, run.name)),
                  html("div", { class: "grid" }, ...maps), ...clippedList(run));
    }));
}

function drawCurves(measure) {
  const anyHas = (key) => runs.some((run) => run[key].length > 0);
  document.getElementById("curves").replaceChildren(...[
    { key: "loss", title: "Training loss" },
    ...(anyHas("lossGap") && !measure.totals
      ? [{ key: "lossGap", title: `Training loss against ${runs[0].name}; above 0 is worse`, fromZero: true, tickText: change }] : []),
    { key: "valLoss", title: "Validation loss" },
    { key: "gradNorm", title: "Gradient norm, before clipping" },
    { key: "speed", title: "Tokens a second", fromZero: true, valueText: whole },
    ...(anyHas("mfu") ? [{ key: "mfu", title: "Share of the card's peak (MFU)", fromZero: true, tickText: percent }] : []),
    { key: "lr", title: "Learning rate", fromZero: true },
  ].map((chart) => curveCard(chart, measure)));
}

function offerMeasures() {
  const offered = MEASURES.filter(({ totals }) => !totals || runs.some((run) => run[totals].length > 0));
  document.getElementById("measures").append("Draw against", ...offered.map((measure) => {
    const button = html("input", { type: "radio", name: "measure", autocomplete: "off", ...(!measure.totals && { checked: "" }) });
    button.addEventListener("change", () => drawCurves(measure));
    return html("label", {}, button, measure.unit);
  }));
}

document.title = `${runs.map((run) => run.name).join(", ")} · Quaver`;
drawSummary();
offerMeasures();
drawCurves(MEASURES[0]);
drawScales();
