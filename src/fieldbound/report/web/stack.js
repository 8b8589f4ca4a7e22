// A stack of slices, decoded from the format of `encoding.py`.

class Stack {
  static #decoded = new WeakMap();

  // Decode the stacks of an image set, once. Resolves to an object of stacks by name.
  static decodeAll(images) {
    if (!Stack.#decoded.has(images)) {
      const promises = Object.entries(images.stacks).map(async ([name, encoded]) =>
        [name, new Stack(encoded, await Stack.#decompress(encoded))]);
      Stack.#decoded.set(images, Promise.all(promises).then(Object.fromEntries));
    }
    return Stack.#decoded.get(images);
  }

  static async #decompress({ text, nanCode }) {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length).map((_, k) => binary.charCodeAt(k));
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    const codes = new (nanCode > 255 ? Uint16Array : Uint8Array)(await new Response(stream).arrayBuffer());
    for (let k = 1; k < codes.length; k++) codes[k] += codes[k - 1];
    return codes;
  }

  constructor({ shape, low, high, power, nanCode, offsets, stride }, codes) {
    const dequantize = (_, code) => (code === nanCode ? NaN : low + (high - low) * (code / (nanCode - 1)) ** power);
    const values = Float64Array.from({ length: nanCode + 1 }, dequantize);
    Object.assign(this, { shape, low, high, offsets, stride, codes, values });
  }

  // Format a value of `getValue`, with the channel's offset added.
  formatValue(value, channel, digits) {
    const offset = this.offsets[channel];
    if (offset === 0) return formatNumber(value, digits);
    return formatAtResolution(value + offset, (this.high - this.low) * 10 ** -digits);
  }

  // `axis` may be nonzero only if the stack holds every slice. `index` counts samples of the full array.
  getSlice(index, axis = 0) {
    const [depth, rows, columns, channels] = this.shape;
    const strides = [rows * columns, columns, 1];
    const [rowAxis, columnAxis] = getPlaneAxes(axis);
    const start = strides[axis] * (axis ? index / this.stride : embeddedSlices.indexOf(index));
    const getValue = (row, column, channel) => {
      const index = channel * depth * strides[0] + start + row * strides[rowAxis] + column * strides[columnAxis];
      return this.values[this.codes[index]];
    };
    // The same for indices of the full-resolution plane.
    const downsample = (position, planeAxis) => (planeAxis ? Math.floor(position / this.stride) : position);
    const getValueAt = (row, column, channel) =>
      getValue(downsample(row, rowAxis), downsample(column, columnAxis), channel);
    return { height: this.shape[rowAxis], width: this.shape[columnAxis], channels, getValue, getValueAt, stack: this };
  }
}

// Return the two stack axes that a slice shows, in the order of the original array.
const getPlaneAxes = (axis) =>
  [0, 1, 2].filter((other) => other !== axis).sort((a, b) => study.axes[a] - study.axes[b]);
const isError = (name) => study.errors.includes(name);

function getErrorVmax() {
  const rungs = state.scale === "study" ? allRungs : [state.rung];
  return Math.max(...rungs.map((rung) => rung.images?.vmax ?? 0)) || 1;
}

// Return a stack's lowest and highest displayed values, and its colormap unless it is gray.
function getColorScale(name) {
  if (isError(name)) return [0, getErrorVmax(), study.colormap];
  if (name === "contrast_recovery") return [0, 1, study.recoveryColormap];
  return study.masks.includes(name) ? [0, 1] : study.signalRange;
}

// Render a slice to a canvas. NaN samples are transparent.
function renderSlice(name, { width, height, channels, getValue }) {
  const [low, high, colormap] = getColorScale(name);
  const image = new ImageData(width, height);
  for (let row = 0, k = 0; row < height; row++) {
    for (let column = 0; column < width; column++, k += 4) {
      let sum = 0;
      for (let channel = 0; channel < 3; channel++) {
        const level = Math.round(255 * clamp((getValue(row, column, channel % channels) - low) / (high - low), 0, 1));
        image.data[k + channel] = colormap && level >= 0 ? colormap[level][channel] : level;
        sum += level;
      }
      image.data[k + 3] = Number.isNaN(sum) ? 0 : 255;
    }
  }
  const canvas = createHtml("canvas", { width, height, "data-image": name });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
