// Scales, ticks, axes and the tooltip of a chart.

function computeLinearTicks(low, high, maxCount) {
  const minStep = (high - low) / maxCount;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((digit) => digit * power >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, k) => (first + k) * step);
}

function computeLogTicks(low, high, maxCount) {
  if (high / low < 5) return computeLinearTicks(low, high, maxCount - 1);
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, k) => 10 ** (first + k));
  const getTicksInRange = (digits) =>
    powers.flatMap((power) => digits.map((digit) => digit * power)).filter((t) => t >= low && t <= high);
  const ticks = [[1, 2, 5], [1, 3]].map(getTicksInRange)
    .find((candidates) => candidates.length <= maxCount) ?? getTicksInRange([1]);
  return ticks.filter((_, k) => k % Math.ceil(ticks.length / maxCount) === 0);
}

// Map values to pixels. `margin` is the padding at each end, as a fraction of the range.
function createScale([low, high], [start, end], { log = false, margin = 0.05 } = {}) {
  const [transform, invert] = log ? [Math.log, Math.exp] : [Number, Number];
  const padding = (transform(high) - transform(low)) * margin || (high > low ? 0 : 0.5);
  const [from, to] = [transform(low) - padding, transform(high) + padding];
  return Object.assign((value) => start + ((transform(value) - from) / (to - from)) * (end - start), {
    start,
    end,
    ticks: (spacing) =>
      (log ? computeLogTicks : computeLinearTicks)(invert(from), invert(to),
        Math.max(Math.abs(end - start) / spacing, 3)),
  });
}

const getExtent = (values) => (values.length ? [Math.min(...values), Math.max(...values)] : [1, 1]);

function formatTick(value, index, ticks) {
  const step = Math.abs(ticks[1] - ticks[0]);
  // Ticks far from zero differ only in their last digits.
  if (step < 1e-3 * Math.abs(ticks[0])) return formatAtResolution(value, step);
  return Math.abs(value) >= 1e4 && Math.abs(value) < 1e12
    ? value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 4 })
    : formatNumber(value, 5);
}

function drawAxes(x, y, xLabel, yLabel) {
  return [
    x.ticks(70).map((tick, index, ticks) => [
      createSvg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: y.start, y2: y.end }),
      createSvg("text", { x: x(tick), y: y.start + 17, "text-anchor": "middle" }, formatTick(tick, index, ticks)),
    ]),
    y.ticks(36).map((tick, index, ticks) => [
      createSvg("line", { class: "grid", x1: x.start, x2: x.end, y1: y(tick), y2: y(tick) }),
      createSvg("text", { x: x.start - 7, y: y(tick) + 4, "text-anchor": "end" }, formatTick(tick, index, ticks)),
    ]),
    createSvg("text", { x: (x.start + x.end) / 2, y: y.start + 36, "text-anchor": "middle" }, xLabel),
    createSvg("text", { x: 0, y: y.end - 11 }, yLabel),
  ];
}

// Build an SVG path through [x, y] points, with a gap where y is not finite.
const buildPath = (points) =>
  points
    .map(([x, y], k) =>
      Number.isFinite(y) ? `${Number.isFinite(points[k - 1]?.[1]) ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}` : "")
    .join("");

// `describe(x, y)` receives the pointer position and returns [tooltip x, tooltip content].
function addTooltip(container, chart, y, describe) {
  const tooltip = createHtml("div", { class: "tooltip", hidden: "" });
  const guideLine = createSvg("line", { class: "guide-line", y1: y.start, y2: y.end, visibility: "hidden" });
  chart.append(guideLine);
  chart.addEventListener("pointermove", (event) => {
    const [anchorX, content] = describe(...getPointerPosition(chart, event));
    updateElement(guideLine, { x1: anchorX, x2: anchorX, visibility: "visible" }, []);
    setChildren(tooltip, content).hidden = false;
    const left = anchorX > container.clientWidth / 2 ? anchorX - tooltip.offsetWidth - 14 : anchorX + 14;
    tooltip.style.left = `${clamp(left, 0, container.clientWidth - tooltip.offsetWidth)}px`;
  });
  chart.addEventListener("pointerleave", () => {
    tooltip.hidden = true;
    guideLine.setAttribute("visibility", "hidden");
  });
  return setChildren(container, chart, tooltip);
}

function getPointerPosition(node, event) {
  const { left, top } = node.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}
