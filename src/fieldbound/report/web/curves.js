// The chart of error against model size, and the details of the selected rung.

const DASHES = { estimate: "none", ladder_error: "none", actual: "6 4", paper_estimate: "2 4", bound: "10 3 2 3" };
// With all families shown, four curves per family would be unreadable.
const hiddenCurves = { one: new Set(), all: new Set(["paper_estimate", "bound"]) };
const [sizeKey, sizeLabel] = study.sizeAxis;

const convertToUnit = (l2) => (l2 === null ? NaN : state.unit === "psnr" ? computePsnr(l2) : l2);
// The curves that `state.unit` can express. A PSNR needs an error against the signal.
const isInUnit = (name) => state.unit === "l2" || study.psnrCurves.includes(name);
const formatError = (l2) => (state.unit === "psnr" ? `${formatDecibels(computePsnr(l2))} dB` : formatNumber(l2));
const isContradicted = (rung, name) => name === "bound" && rung.bound_contradicted !== "";
const getVisibleFamilies = () => (state.scope === "all" ? study.families : [state.rung.family]);
const formatPsnrInterval = (rung) =>
  `${formatDecibels(computePsnr(rung.estimate_high))} to ${formatDecibels(computePsnr(rung.estimate_low))} dB`;

function createRungValues(rung) {
  const entries = study.curves
    .filter(([name]) => isInUnit(name) && rung[name] !== null)
    .map(([name, label, color]) => [
      label,
      formatError(rung[name]) + (isContradicted(rung, name) ? " (!)" : ""),
      state.scope === "one" && color,
    ]);
  if (rung.estimate !== null) {
    const l2Interval = `${formatNumber(rung.estimate_low)} to ${formatNumber(rung.estimate_high)}`;
    entries.splice(1, 0, [intervalLabel, state.unit === "psnr" ? formatPsnrInterval(rung) : l2Interval]);
  }
  if (rung.status !== "done") entries.push(["status", rung.status]);
  entries.push(["parameters", formatCount(rung.params)]);
  if (sizeKey === "ratio") entries.push(["d/n", formatNumber(rung.ratio)]);
  return createValueList(entries);
}

function drawDetails() {
  const { rung } = state;
  const headline = rung.estimate === null
    ? createHtml("p", { class: "headline" }, rung.images ? "no estimate" : rung.status)
    : [
      createHtml("p", { class: "headline" }, `${formatDecibels(computePsnr(rung.estimate))} dB`),
      createHtml("p", { class: "muted" }, `estimated PSNR, from ${formatPsnrInterval(rung)}, ${peakNote}`),
    ];
  const notes = createHtml("ul", { class: "muted" }, rung.notes.map((note) => createHtml("li", {}, note)));
  setChildren(queryElement("#details"),
    createHtml("h3", {}, getRungTitle(rung)), headline, createRungValues(rung), notes);
}

function drawLegend() {
  const [hidden, showsAll] = [hiddenCurves[state.scope], state.scope === "all"];
  const rungs = getVisibleFamilies().flatMap((family) => family.rungs);
  const toggles = study.curves
    .filter(([name]) => isInUnit(name) && rungs.some((rung) => rung[name] !== null))
    .map(([name, label, color]) => {
      const click = ({ currentTarget }) => {
        if (!hidden.delete(name)) hidden.add(name);
        currentTarget.ariaPressed = !hidden.has(name);
        drawChart();
      };
      const key = createSvg("svg", { class: "series", width: 22, height: 8, color: showsAll ? undefined : color },
        createSvg("path", { d: "M0 4H22", "stroke-dasharray": DASHES[name] }));
      return createHtml("button", { "aria-pressed": !hidden.has(name), click }, key, label);
    });
  const families = study.families.map((family) => createHtml("span", {}, createSwatch(family.color), family.title));
  setChildren(queryElement("#legend"), toggles, showsAll && families);
}

function drawSeries(family, [name, , color], x, y) {
  const rungs = family.rungs.filter((rung) => Number.isFinite(y(convertToUnit(rung[name]))));
  const getPoints = (key) => rungs.map((rung) => [x(rung[sizeKey]), y(convertToUnit(rung[key]))]);
  const points = getPoints(name);
  // Clamp, because a lower limit of zero is at infinity on a logarithmic axis.
  const getOutline = () =>
    [...getPoints("estimate_high"), ...getPoints("estimate_low").reverse()].map(([a, b]) => [a, clamp(b, -1e4, 1e4)]);
  const radius = rungs.length > 20 ? 2 : name === "estimate" ? 3.5 : 2.5;
  return createSvg("g", { class: "series", "data-curve": name, color: state.scope === "all" ? family.color : color },
    name === "estimate" && createSvg("path", { class: "interval", d: buildPath(getOutline()) }),
    createSvg("path", { d: buildPath(points), "stroke-dasharray": DASHES[name] }),
    points.map(([cx, cy], k) => [
      isContradicted(rungs[k], name)
        ? createSvg("circle", { cx, cy, r: 4, class: "hollow" })
        : createSvg("circle", { cx, cy, r: radius }),
      name === "estimate" && rungs[k] === state.rung && createSvg("circle", { cx, cy, r: 7.5, class: "ring" }),
    ]));
}

// Exclude errors at rounding level, which would compress all other values on the axis.
function getErrorExtent(errors) {
  const sorted = errors.filter((l2) => l2 > 0).sort((a, b) => a - b);
  const visible = sorted.filter((l2) => l2 > 1e-4 * sorted[sorted.length >> 1]);
  return [getExtent(visible.map(convertToUnit)), visible.length < errors.length];
}

function drawChart() {
  const container = queryElement("#chart");
  const [width, height] = [container.clientWidth, clamp(0.5 * container.clientWidth, 300, 420)];
  const rungs = getVisibleFamilies().flatMap((family) => family.rungs);
  const curves = study.curves.filter(([name]) => isInUnit(name) && !hiddenCurves[state.scope].has(name));
  const names = curves.flatMap(([name]) => (name === "estimate" ? [name, "estimate_low", "estimate_high"] : name));
  const errors = rungs.flatMap((rung) => names.map((name) => rung[name])).filter((l2) => l2 !== null);
  // A target beside curves that have no PSNR would suggest that they can meet it.
  const hasTarget = study.target !== null && (state.unit === "psnr" || study.psnrCurves.includes("estimate"));
  const target = hasTarget ? study.peak * Math.sqrt(study.samples) * 10 ** (-study.target / 20) : null;
  const [yRange, isCropped] = getErrorExtent(target === null ? errors : [...errors, target]);
  const x = createScale(getExtent(rungs.map((rung) => rung[sizeKey])), [46, width - 10], { log: true });
  const y = createScale(yRange, [height - 42, 30], { log: state.unit === "l2" });

  const findNearestRung = (pointerX, pointerY) =>
    minBy(rungs, (rung) => {
      const offsets = names.map((name) => Math.abs(y(convertToUnit(rung[name])) - pointerY)).filter(Number.isFinite);
      return Math.hypot(x(rung[sizeKey]) - pointerX, state.scope === "all" ? Math.min(height, ...offsets) : 0);
    });
  const unfinished = rungs.filter((rung) => !rung.images);
  const area = { x: 0, y: y.end, width, height: y.start - y.end };
  const click = (event) => updateState({ rung: findNearestRung(...getPointerPosition(chart, event)) });
  const chart = createSvg("svg", { height, viewBox: `0 0 ${width} ${height}`, click },
    createSvg("rect", { ...area, class: "selection", x: x(state.rung[sizeKey]) - 9, width: 18, rx: 4 }),
    drawAxes(x, y, sizeLabel,
      state.unit === "psnr" ? `PSNR in dB, ${peakNote} (higher is better)` : "l2 error (lower is better)"),
    target !== null && [
      createSvg("line", { class: "guide-line", x1: x.start, x2: x.end, y1: y(convertToUnit(target)),
        y2: y(convertToUnit(target)) }),
      createSvg("text", { x: x.start + 4, y: y(convertToUnit(target)) - 5 }, `target, ${study.target} dB`),
    ],
    createSvg("clipPath", { id: "plot" }, createSvg("rect", area)),
    createSvg("g", { "clip-path": "url(#plot)" },
      curves.map((curve) => getVisibleFamilies().map((family) => drawSeries(family, curve, x, y)))),
    unfinished.map((rung) =>
      createSvg("text", { class: "unfinished", x: x(rung[sizeKey]), y: y.start - 4, "text-anchor": "middle" }, "×")));
  addTooltip(container, chart, y, (pointerX, pointerY) => {
    const rung = findNearestRung(pointerX, pointerY);
    return [x(rung[sizeKey]), [createHtml("b", {}, getRungTitle(rung)), createRungValues(rung)]];
  });

  const hasCurve = (name) => names.includes(name) && rungs.some((rung) => rung[name] !== null);
  setChildren(queryElement("#chart-note"),
    hasCurve("estimate") && `The shading is the estimate's ${intervalLabel}. `,
    hasCurve("ladder_error") && "The ladder error is only the part that larger models would remove. ",
    hasCurve("bound") && rungs.some((rung) => isContradicted(rung, "bound")) &&
      "A hollow dot is a bound whose assumptions the data contradict. ",
    hasTarget && `The target is ${peakNote}. `,
    unfinished.length > 0 && "A cross is a rung that failed or is missing. ",
    isCropped && "Errors at or near zero are off the chart. ",
    "Click a rung to select it, or use the arrow keys.");
}

function initializeCurves() {
  const stepFamily = (step) => selectFamily(study.families[study.families.indexOf(state.rung.family) + step]);
  const keys = new Map([
    ["ArrowLeft", () => stepRung(-1)],
    ["ArrowRight", () => stepRung(1)],
    ["ArrowUp", () => stepFamily(-1)],
    ["ArrowDown", () => stepFamily(1)],
  ]);
  queryElement("#chart").addEventListener("keydown", (event) => {
    if (!keys.has(event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    keys.get(event.key)();
  });
  // A printed page has no picker, so its chart shows every family.
  let screenScope;
  addEventListener("beforeprint", () => {
    screenScope = state.scope;
    if (study.families.length > 1) updateState({ scope: "all" });
  });
  addEventListener("afterprint", () => updateState({ scope: screenScope }));
  watchState(["rung", "scope", "unit"], drawLegend);
  watchState(["rung", "scope", "unit"], drawDetails);
  watchState(["rung", "scope", "unit", "width"], drawChart);
}
