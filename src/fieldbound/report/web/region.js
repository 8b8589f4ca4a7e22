// The outline of the region of interest.

// Return an overlay that traces the edges between the samples inside and outside a mask's slice.
function createRegionOutline({ width, height, getValue }) {
  const isInside = (row, column) =>
    row >= 0 && row < height && column >= 0 && column < width && getValue(row, column, 0) > 0.5;
  let path = "";
  for (let row = 0; row <= height; row++) {
    for (let column = 0; column <= width; column++) {
      if (isInside(row, column) !== isInside(row - 1, column)) path += `M${column} ${row}h1`;
      if (isInside(row, column) !== isInside(row, column - 1)) path += `M${column} ${row}v1`;
    }
  }
  return createSvg("svg", { class: "region", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" },
    createSvg("path", { d: path }));
}

// Return a rectangle for each run of a one-dimensional mask, between the ends of the scale `y`.
function createRegionSpans({ width, getValue }, x, y) {
  const isInside = (index) => index >= 0 && index < width && getValue(0, index, 0) > 0.5;
  const edges = [...Array(width + 1).keys()].filter((index) => isInside(index) !== isInside(index - 1));
  const path = edges.map((index, k) =>
    (k % 2 ? `H${x(index - 0.5)}V${y.start}z` : `M${x(index - 0.5)} ${y.start}V${y.end}`));
  return createSvg("path", { class: "region-span", d: path.join("") });
}
