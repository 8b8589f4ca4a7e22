// The controls that select a family and a rung, and the tables that show the selection.

function stepRung(step) {
  const { rungs } = state.rung.family;
  updateState({ rung: rungs[rungs.indexOf(state.rung) + step] ?? state.rung });
}

// Select the rung of `family` whose parameter count is nearest to that of the current rung.
function selectFamily(family) {
  if (!family?.rungs.length) return;
  const fitted = family.rungs.filter((rung) => rung.images);
  const distance = (rung) => Math.abs(Math.log(rung.params / state.rung.params));
  updateState({ rung: minBy(fitted.length > 0 ? fitted : family.rungs, distance) });
}

function createRungOption(rung) {
  if (!study.hasSizes) return createHtml("option", {}, rung.label);
  const detail = rung.status === "done" ? `${formatCount(rung.params)} parameters` : rung.status;
  const isSizeRedundant = rung.size === rung.params && rung.status === "done";
  return createHtml("option", {}, isSizeRedundant ? detail : `${rung.label} · ${detail}`);
}

function initializePicker() {
  const [families, rungs] = [queryElement("#family"), queryElement("#rung")];
  const ladders = queryElements(".ladder");
  families.addEventListener("change", () => selectFamily(study.families[families.selectedIndex]));
  rungs.addEventListener("change", () => updateState({ rung: state.rung.family.rungs[rungs.selectedIndex] }));
  queryElement("#smaller").addEventListener("click", () => stepRung(-1));
  queryElement("#larger").addEventListener("click", () => stepRung(1));
  study.families.forEach((family, index) => {
    families.options[index].disabled = !family.rungs.length;
    for (const row of queryElements("tbody tr", ladders[index])) {
      row.addEventListener("click", () => updateState({ rung: family.rungs[row.sectionRowIndex] }));
    }
  });

  let listedFamily;
  watchState(["rung"], () => {
    const { family } = state.rung;
    const index = family.rungs.indexOf(state.rung);
    if (listedFamily !== family) setChildren(rungs, family.rungs.map(createRungOption));
    listedFamily = family;
    families.selectedIndex = study.families.indexOf(family);
    rungs.selectedIndex = index;
    // `disabled` would remove the keyboard focus from the button.
    queryElement("#smaller").ariaDisabled = index === 0;
    queryElement("#larger").ariaDisabled = index === family.rungs.length - 1;
    ladders.forEach((ladder, k) => {
      const isSelected = k === families.selectedIndex;
      ladder.classList.toggle("unselected", study.hasSizes && !isSelected);
      for (const row of queryElements("tbody tr", ladder)) {
        row.classList.toggle("current", isSelected && row.sectionRowIndex === index);
      }
    });
  });
}

// Bind the radio buttons named `key` to `state[key]`.
function bindRadioGroup(key) {
  for (const input of queryElements(`input[name=${key}]`)) {
    watchState([key], () => (input.checked = input.value === state[key]));
    input.addEventListener("change", () => updateState({ [key]: input.value }));
  }
}
