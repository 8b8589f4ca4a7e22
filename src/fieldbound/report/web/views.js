// The gallery of views in order of increasing estimated PSNR, and their arrows in the diagrams.

function showView(view) {
  updateState({ axis: 0, slice: view, isPlaying: false });
  queryElement("#maps").scrollIntoView();
}

function createViewCard(view, { views }, stacks) {
  const isEmbedded = embeddedSlices.includes(view);
  const notes = [views.actual && `actual ${formatDecibels(views.actual[view])} dB`, !isEmbedded && "image omitted"];
  return createHtml("button", { "data-view": view, disabled: isEmbedded ? undefined : "", click: () => showView(view) },
    isEmbedded && ["prediction", "error_map"].filter((name) => name in stacks)
      .map((name) => renderSlice(name, stacks[name].getSlice(view))),
    createHtml("span", { class: views.extrapolates[view] ? "unseen" : undefined },
      `${getSliceName(view)}: `, createHtml("b", {}, `${formatDecibels(views.psnr[view])} dB`),
      views.extrapolates[view] && ", unseen"),
    createHtml("small", {}, notes.filter(Boolean).join(", ")));
}

function highlightView() {
  const current = state.axis ? null : getPlane().slice;
  for (const card of queryElements(".gallery button")) card.ariaPressed = +card.dataset.view === current;
  for (const marker of queryElements(".diagrams [data-view]")) {
    marker.classList.toggle("current", +marker.dataset.view === current);
  }
}

async function drawGallery() {
  const { rung } = state;
  queryElement("#views").hidden = !rung.views;
  if (!rung.views) return;
  const stacks = await Stack.decodeAll(rung.images);
  if (rung !== state.rung) return;
  const order = [...rung.views.psnr.keys()].sort((a, b) => rung.views.psnr[a] - rung.views.psnr[b]);
  setChildren(queryElement(".gallery"), order.map((view) => createViewCard(view, rung, stacks)));
  highlightView();
}

function initializeViews() {
  watchState(["rung", "scale"], drawGallery);
}

function initializeDiagrams() {
  for (const marker of queryElements(".diagrams [data-view]")) {
    marker.addEventListener("click", () => showView(+marker.dataset.view));
  }
  watchState(["axis", "slice"], highlightView);
}
