// A one-dimensional signal and its errors, drawn as lines.

const LINE_COLORS = {
  prediction: ["#7b3fb0", "#1b8a6b", "#c2378f", "#8a6d00"],
  truth: ["#8993a0"],
  error_map: ["#7b3fb0"],
  actual: ["#7db8e0"],
  heatmap: ["#e6801a"],
  edges: ["#8993a0"],
  contrast_recovery: ["#1b8a6b"],
};

// Draw the stacks in `names` as lines, with the first on top.
function createLineChart(names, stacks, yRange, label, width) {
  const height = 210;
  const lastSample = study.shape[2] - 1;
  // Tick labels of a signal with an offset have many digits.
  const left = names.some((name) => stacks[name].offsets.some(Boolean)) ? 100 : 46;
  const x = createScale([0, lastSample], [left, width - 14], { margin: 0 });
  const y = createScale(yRange, [height - 42, 30], { margin: 0.02 });
  const traces = names.flatMap((name) => {
    const slice = stacks[name].getSlice(0);
    const stride = (name === "truth" ? study.inputImages : state.rung.images).stride;
    return Array.from({ length: slice.channels }, (_, channel) => ({
      name,
      label: imageTitles.get(name) + (slice.channels > 1 ? ` ${channel}` : ""),
      color: LINE_COLORS[name][channel] ?? LINE_COLORS[name][0],
      formatSample: (sample) => {
        const column = Math.min(Math.round(sample / stride), slice.width - 1);
        return slice.stack.formatValue(slice.getValue(0, column, channel), channel, 3);
      },
      points: Array.from({ length: slice.width }, (_, k) =>
        [x(k * stride), y(slice.getValue(0, k, channel) + slice.stack.offsets[channel])]),
    }));
  });
  const plot = createSvg("svg", { height, role: "img", "aria-label": traces.map((trace) => trace.label).join(", ") },
    drawAxes(x, y, "sample", label),
    stacks.roi && createRegionSpans(stacks.roi.getSlice(0), (index) => x(index * stacks.roi.stride), y),
    traces.toReversed().map(({ name, color, points }) =>
      createSvg("g", { class: "series", color, "data-image": name },
        createSvg("path", { class: "trace", d: buildPath(points.map(([a, b]) => [a, Math.max(b, y.end)])) }))));
  const chart = addTooltip(createHtml("div", { class: "chart" }), plot, y, (pointerX) => {
    const { stride } = state.rung.images;
    const position = clamp((pointerX - x.start) / (x.end - x.start), 0, 1) * lastSample;
    const sample = stride * Math.min(Math.round(position / stride), Math.floor(lastSample / stride));
    const values = traces.map((trace) => [trace.label, trace.formatSample(sample), trace.color]);
    return [x(sample), [createHtml("b", {}, `sample ${formatCount(sample)}`), createValueList(values)]];
  });
  const legendEntries = traces.map((trace) =>
    createHtml("span", {}, createSwatch(trace.color), trace.label, createHtml("small", {}, formatScore(trace.name))));
  return createHtml("figure", {}, createHtml("div", { class: "legend" }, legendEntries), chart);
}

function createLinePanels(stacks, width) {
  const filterAvailable = (names) => names.filter((name) => name in stacks);
  const signals = filterAvailable(["prediction", "truth"]);
  const values = getExtent(signals.flatMap((name) => {
    const { low, high, offsets } = stacks[name];
    return offsets.flatMap((offset) => [low + offset, high + offset]);
  }));
  const errors = [["error_map", "actual"], ["heatmap", "edges"]].map(filterAvailable)
    .filter((names) => names.length > 0);
  return [
    createLineChart(signals, stacks, values, "value", width),
    errors.map((names) =>
      createLineChart(names, stacks, [0, getErrorVmax()], "absolute error, clipped at the top", width)),
    stacks.contrast_recovery && createLineChart(["contrast_recovery"], stacks, [0, 1.1], "fraction kept", width),
  ];
}
