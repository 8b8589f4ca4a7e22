// Images side by side, with a slider that selects their slice.

const imageTitles = new Map(study.titles);
const FRAME_MILLISECONDS = 80;
const MISSING_MAP_MESSAGES = {
  error_map: "This rung has no estimate, and so no error map.",
  contrast_recovery: "This method has no estimate, and so no map of contrast recovery.",
  heatmap: "It needs a larger rung and the family's constant.",
};

// Create the placeholder for a missing map, with a link to the nearest rung that has the map.
function createPlaceholder(name) {
  const others = state.rung.family.rungs.filter((rung) => rung.images?.stacks[name]);
  const getDistance = (other) => Math.abs(other.params - state.rung.params);
  const rung = others.length > 0 ? minBy(others, getDistance) : null;
  const click = () => {
    updateState({ rung });
    // The redraw removes the focused button.
    queryElement("#rung").focus({ preventScroll: true });
  };
  return createHtml("div", { class: "frame missing" }, MISSING_MAP_MESSAGES[name],
    rung && createHtml("button", { click }, `Show ${rung.label}`));
}

function formatScore(name) {
  const score = state.rung.scores[name] ?? null;
  return score === null ? "" : `score ${score.toFixed(2)}`;
}

// Return the plane that all viewers show: of those that every rung holds, the nearest to `state.slice`.
function getPlane() {
  const { axis } = state;
  const strides = [study.inputImages, ...allRungs.map((rung) => rung.images)].map((images) => images?.stride ?? 1);
  const slices = axis
    ? [...Array(study.shape[axis]).keys()].filter((index) => strides.every((stride) => index % stride === 0))
    : embeddedSlices;
  return { axis, slices, slice: minBy(slices, (index) => Math.abs(index - state.slice)) };
}

function formatSliceLabel({ axis, slice }) {
  const { views } = state.rung;
  if (axis || !views) {
    const name = axis ? `Slice ${slice}` : getSliceName(slice);
    return study.kind === "volume" ? `${name} of 0–${study.shape[axis] - 1}` : name;
  }
  return `${getSliceName(slice)}: estimated PSNR ${formatDecibels(views.psnr[slice])} dB ` +
    `(${formatDecibels(views.low[slice])} to ${formatDecibels(views.high[slice])})` +
    (views.actual ? `, actual ${formatDecibels(views.actual[slice])} dB` : "") +
    (views.extrapolates[slice] ? ", unseen" : "") +
    `, ${peakNote}`;
}

function initializePlayback() {
  const buttons = queryElements(".play");
  const showNextFrame = () =>
    updateState({ slice: embeddedSlices[(embeddedSlices.indexOf(getPlane().slice) + 1) % embeddedSlices.length] });
  for (const button of buttons) {
    button.addEventListener("click", () => updateState({ isPlaying: !state.isPlaying, axis: 0 }));
  }
  let timer;
  watchState(["isPlaying"], () => {
    clearInterval(timer);
    if (state.isPlaying) timer = setInterval(showNextFrame, FRAME_MILLISECONDS);
    for (const button of buttons) setChildren(button, state.isPlaying ? "Pause" : "Play");
  });
}

class Viewer {
  #drawCount = 0;

  // `getImages` returns the image set to show, or null. `names` selects its stacks.
  constructor(section, getImages, names) {
    Object.assign(this, { section, getImages, names });
    this.panels = queryElement(".panels", section);
    this.range = queryElement("input[type=range]", section);
    this.range?.addEventListener("input", () =>
      updateState({ slice: getPlane().slices[this.range.valueAsNumber], isPlaying: false }));
    if (study.kind !== "line") this.probe = new Probe(section);
    for (const input of queryElements(".slider input[type=radio]", section)) {
      const axis = study.axes.indexOf(+input.value);
      input.addEventListener("change", () => updateState({ axis, slice: study.shape[axis] >> 1, isPlaying: false }));
    }
  }

  async draw() {
    const [drawIndex, images] = [++this.#drawCount, this.getImages()];
    const notice = queryElement(".notice", this.section);
    for (const element of queryElements(".slider, .colorbar, .muted", this.section)) element.hidden = !images;
    if (!images) {
      setChildren(notice, `${getRungTitle(state.rung)} has nothing to draw. ${state.rung.notes.join(" ")}`);
      setChildren(this.panels);
      return;
    }
    const position = getPlane();
    if (this.range) this.#updateSlider(position);
    this.panels.ariaBusy = true;
    const stacks = { ...(await Stack.decodeAll(study.inputImages)), ...(await Stack.decodeAll(images)) };
    // A later call to draw() superseded this one.
    if (drawIndex !== this.#drawCount) return;
    setChildren(notice, images.downsampling &&
      `Downsampled to keep this page small: it holds ${images.downsampling}. ` +
      "The full arrays are in the study's directory.");
    if (study.kind === "line") {
      this.panels.classList.add("lines");
      setChildren(this.panels, createLinePanels(stacks, this.panels.clientWidth));
    } else {
      this.#drawImages(stacks, position, images.stride);
    }
    this.panels.ariaBusy = false;
  }

  #updateSlider(position) {
    const label = formatSliceLabel(position);
    Object.assign(this.range, { max: position.slices.length - 1, value: position.slices.indexOf(position.slice) });
    this.range.ariaValueText = label;
    setChildren(queryElement(".slider output", this.section), label);
    for (const input of queryElements(".slider input[type=radio]", this.section)) {
      input.checked = +input.value === study.axes[position.axis];
      input.disabled = !hasAllPlanes && !input.checked;
    }
  }

  #drawImages(stacks, { axis, slice }, stride) {
    const [height, width] = getPlaneAxes(axis).map((other) => study.lengths[other]);
    this.panels.style.setProperty("--aspect", clamp(width / height, 0.2, 8));
    const isPaired = this.names.length > 3;
    this.panels.style.setProperty("--columns", Math.max(Math.ceil(this.names.length / (isPaired ? 2 : 1)), 2));
    this.panels.classList.toggle("paired", isPaired);
    this.panels.classList.toggle("large", state.zoom === "large");
    this.probe.resetFrames({ axis, slice }, stride);
    const outline = stacks.roi && createRegionOutline(stacks.roi.getSlice(slice, axis));
    const figures = this.names.map((name) => {
      const caption = createHtml("figcaption", {},
        createHtml("b", {}, imageTitles.get(name)), createHtml("small", {}, formatScore(name)));
      const frame = name in stacks
        ? this.#createFrame(name, stacks[name].getSlice(slice, axis), outline)
        : createPlaceholder(name);
      return createHtml("figure", {}, caption, frame);
    });
    setChildren(this.panels, figures);
    this.probe.drawReading();
    // Use nearest-neighbor upsampling, and smooth downsampling to prevent aliasing.
    for (const canvas of queryElements("canvas", this.panels)) {
      canvas.classList.toggle("pixelated", canvas.clientWidth * devicePixelRatio >= 2 * canvas.width);
    }
  }

  #createFrame(name, slice, outline) {
    const [canvas, title] = [renderSlice(name, slice), imageTitles.get(name)];
    Object.assign(canvas, { role: "img", ariaLabel: title });
    // A sampling mask is not in the image's coordinates.
    return createHtml("div", { class: "frame" }, canvas, !study.masks.includes(name) && outline?.cloneNode(true),
      this.probe.attachFrame(title, slice, canvas));
  }
}

function drawColorbar(container, name, label) {
  const [, vmax, colormap] = getColorScale(name);
  const stops = colormap.filter((_, k) => k % 15 === 0).map((color) => `rgb(${color})`);
  const ticks = computeLinearTicks(0, vmax, 6).map((tick) =>
    createHtml("span", { style: { left: `${(100 * tick) / vmax}%` } }, formatNumber(tick)));
  setChildren(container,
    `${label}, 0 to ${formatNumber(vmax)} or more`,
    createHtml("div", { class: "gradient", style: { background: `linear-gradient(to right, ${stops})` } }),
    createHtml("div", { class: "ticks" }, ticks));
}

function initializeViewers() {
  const isAvailable = (name) => name in study.inputImages.stacks || allRungs.some((rung) => rung.images?.stacks[name]);
  const names = [...imageTitles.keys()].filter((name) => isAvailable(name) && !study.measurements.includes(name));
  const maps = new Viewer(queryElement("#maps"), () => state.rung.images, names);
  watchState(["rung", "scale", "zoom", "axis", "slice", "width"], () => maps.draw());
  initializePlayback();
  const [errorBar, recoveryBar] = [queryElement("#colorbar"), queryElement("#recovery-colorbar")];
  if (!names.some(isError)) errorBar?.remove();
  else if (errorBar) watchState(["rung", "scale"], () => drawColorbar(errorBar, "error_map", "Absolute error"));
  if (recoveryBar) drawColorbar(recoveryBar, "contrast_recovery", "Contrast recovery");
  if (queryElement("#measurements")) {
    const measurements = new Viewer(queryElement("#measurements"), () => study.inputImages, study.measurements);
    watchState(["zoom", "axis", "slice", "width"], () => measurements.draw());
  }
}
