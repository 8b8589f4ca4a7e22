// The embedded study data and the UI state.

const study = JSON.parse(queryElement("#study").textContent);

const FAMILY_COLORS = ["#1f77b4", "#d95f02", "#1b8a6b", "#c2378f", "#8a6d00", "#5b5fc7", "#566170"];
study.families.forEach((family, index) => {
  family.color = FAMILY_COLORS[index % FAMILY_COLORS.length];
  for (const rung of family.rungs) rung.family = family;
});
const allRungs = study.families.flatMap((family) => family.rungs);

// Every image set holds the same slices. With all of them, a volume can be cut across any axis.
const embeddedSlices = study.inputImages.slices;
const hasAllPlanes = study.kind === "volume" && embeddedSlices.length === study.shape[0];

const state = {
  rung: allRungs.find((rung) => rung.isSelected) ?? allRungs[0],
  scope: "one",
  unit: study.psnrCurves.includes("estimate") ? "psnr" : "l2",
  scale: "rung",
  zoom: "small",
  axis: 0,
  slice: study.firstSlice,
  isPlaying: false,
};
const watchers = [];

// Call `draw` now, and again whenever one of `keys` changes in `state`.
function watchState(keys, draw) {
  watchers.push([keys, draw]);
  draw();
}

function updateState(changes) {
  const changed = Object.keys(changes).filter((key) => changes[key] !== state[key]);
  Object.assign(state, changes);
  for (const [keys, draw] of watchers) if (keys.some((key) => changed.includes(key))) draw();
}

const computePsnr = (l2) => 20 * Math.log10((study.peak * Math.sqrt(study.samples)) / l2);
const formatDecibels = (value) => (Number.isFinite(value) ? value.toFixed(1) : "∞");
const peakNote = `for ${study.peakDescription}`;
const intervalLabel = `${+(100 * study.level).toFixed(2)}% interval`;
const getSliceName = (slice) => study.viewNames[slice] ?? `${study.sliceNoun} ${slice}`;
const getRungTitle = (rung) => `${rung.family.title}, ${rung.label}`;
