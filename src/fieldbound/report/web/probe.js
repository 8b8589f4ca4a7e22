// The probe: one position in the images, set by pointer or keyboard, and the values there.

const PROBE_STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const LARGE_PROBE_STEP = 10;

class Probe {
  // The [row, column] in the full-resolution plane, or null.
  #position = null;
  #frames = [];

  constructor(section) {
    const panels = queryElement(".panels", section);
    this.reading = queryElement(".reading", section);
    panels.addEventListener("keydown", (event) => this.#handleKey(event));
    panels.addEventListener("focus", () => this.#moveTo(this.#position ?? this.#getCenter()));
    panels.addEventListener("mouseleave", () => document.activeElement === panels || this.#moveTo(null));
  }

  // Start a new set of frames, which show `plane`. The position is kept.
  resetFrames(plane, stride) {
    Object.assign(this, { plane, stride, lengths: getPlaneAxes(plane.axis).map((axis) => study.shape[axis]) });
    this.#frames = [];
  }

  // Return the elements that show the probe on a slice.
  attachFrame(title, slice, canvas) {
    const [marker, readout] = [createHtml("i", { class: "marker", hidden: "" }), createHtml("output", { hidden: "" })];
    readout.ariaLive = "off";
    this.#frames.push({ title, slice, marker, readout });
    const moveToPointer = (event) => {
      const [x, y] = getPointerPosition(canvas, event);
      this.#moveTo([(y / canvas.clientHeight) * this.lengths[0], (x / canvas.clientWidth) * this.lengths[1]]);
    };
    for (const type of ["pointermove", "pointerdown"]) canvas.addEventListener(type, moveToPointer);
    return [marker, readout];
  }

  #getCenter() {
    return this.lengths?.map((length) => length >> 1) ?? null;
  }

  #handleKey(event) {
    if (!Object.hasOwn(PROBE_STEPS, event.key) || event.altKey || event.metaKey || !this.lengths) return;
    event.preventDefault();
    const step = this.stride * (event.shiftKey ? LARGE_PROBE_STEP : 1);
    this.#moveTo((this.#position ?? this.#getCenter()).map((index, k) => index + step * PROBE_STEPS[event.key][k]));
  }

  #moveTo(position) {
    this.#position = position?.map((index, k) => clamp(Math.floor(index), 0, this.lengths[k] - 1));
    this.drawReading();
  }

  drawReading() {
    for (const { marker, readout } of this.#frames) marker.hidden = readout.hidden = !this.#position;
    if (!this.#position) return void setChildren(this.reading);
    // Name a sample that the page holds, so that the indices belong to the values.
    const strides = getPlaneAxes(this.plane.axis).map((axis) => (axis ? this.stride : 1));
    const [row, column] = this.#position.map((index, k) => {
      const clamped = Math.min(index, this.lengths[k] - 1);
      return clamped - (clamped % strides[k]);
    });
    const readings = this.#frames.map(({ title, slice, marker, readout }) => {
      const values = Array.from({ length: slice.channels }, (_, channel) =>
        slice.stack.formatValue(slice.getValueAt(row, column, channel), channel, 2)).join(", ");
      marker.style.top = `${(100 * (row + strides[0] / 2)) / this.lengths[0]}%`;
      marker.style.left = `${(100 * (column + strides[1] / 2)) / this.lengths[1]}%`;
      setChildren(readout, values);
      return `${title} ${values}`;
    });
    const indices = [row, column];
    if (study.kind !== "image") indices.splice(study.axes[this.plane.axis], 0, this.plane.slice);
    setChildren(this.reading, createHtml("b", {}, `At [${indices.join(", ")}]: `), readings.join("; "));
  }
}
