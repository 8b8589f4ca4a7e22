// The selection in the URL's fragment, so that it survives a reload and can be shared.

const RADIO_KEYS = ["scope", "unit", "scale", "zoom"];

// Apply the values of the fragment that are valid for this study.
function restoreSelection() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const isSaved = (rung) => rung.arch === saved.get("arch") && String(rung.size) === saved.get("size");
  state.rung = allRungs.find(isSaved) ?? state.rung;
  for (const key of RADIO_KEYS) {
    if (queryElements(`input[name=${key}]`).some((input) => input.value === saved.get(key))) state[key] = saved.get(key);
  }
  const [axis, slice] = ["axis", "slice"].map((key) => Number.parseInt(saved.get(key), 10));
  if ((axis === 0 || hasAllPlanes) && slice >= 0 && slice < study.shape[axis]) Object.assign(state, { axis, slice });
}

function initializeLocation() {
  const keys = [...RADIO_KEYS, "axis", "slice"];
  const formatSelection = () =>
    `#${new URLSearchParams([["arch", state.rung.arch], ["size", state.rung.size], ...keys.map((k) => [k, state[k]])])}`;
  let savedSelection = formatSelection();
  // Browsers limit the rate of history updates, which playback would exceed.
  watchState(["rung", "isPlaying", ...keys], () => {
    if (state.isPlaying || savedSelection === formatSelection()) return;
    savedSelection = formatSelection();
    // In a notebook's frame, a relative URL would resolve against the parent page.
    history.replaceState(null, "", location.href.split("#")[0] + savedSelection);
  });
  // Following a link within the page would replace the fragment.
  for (const link of queryElements("a[href^='#']")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const target = queryElement(link.hash);
      target.scrollIntoView();
      target.focus({ preventScroll: true });
    });
  }
}
