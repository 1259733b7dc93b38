const panel = this.closest(".cbm-live");
const resets = JSON.parse(this.dataset.resets);

// This keeps JupyterLab's shortcuts, which edit the notebook, off the focused control.
panel.addEventListener("focusin", (event) => (event.target.dataset.lmSuppressShortcuts = ""));

// A menu sends those that depend on it to their start, before the kernel hears of it.
const resetOthers = ({ target }) => {
  const name = Object.keys(resets).find((each) => target.closest(`.cbm-control-${each}`));
  for (const [other, start] of Object.entries(resets[name] ?? {})) {
    const menu = panel.querySelector(`.cbm-control-${other} select`);
    if (menu.selectedIndex === start) continue;
    menu.selectedIndex = start;
    menu.dispatchEvent(new Event("change", { bubbles: true }));
  }
};
panel.addEventListener("change", resetOthers, { capture: true });

// A button has no state to compare. It counts as waiting until the kernel draws again.
panel.addEventListener("click", ({ target }) => {
  if (target.closest("button")) panel.dataset.pressedAt = panel.querySelector("[data-drawing]").dataset.drawing;
});
