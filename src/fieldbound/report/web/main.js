// Initialize the interactive sections. Without scripts, the page shows the answer, tables and command.

async function copyCommand({ currentTarget: button }) {
  const command = queryElement("#command");
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: copy it now";
  }
}

queryElement("#copy")?.addEventListener("click", copyCommand);
if (state.rung) {
  for (const element of queryElements(".interactive")) element.hidden = false;
  const updateWidth = () => updateState({ width: queryElement("main").clientWidth });
  updateWidth();
  new ResizeObserver(() => requestAnimationFrame(updateWidth)).observe(queryElement("main"));
  restoreSelection();
  RADIO_KEYS.forEach(bindRadioGroup);
  initializePicker();
  if (study.hasSizes) initializeCurves();
  initializeViewers();
  if (study.hasViewScores) initializeViews();
  initializeDiagrams();
  initializeLocation();
}
