// Some notebooks run this script away from its HTML, so it looks for every panel that is not
// yet connected. A panel has no id, because the same output may be on a page twice.
document.querySelectorAll(".cbm-static").forEach((panel) => {
  const data = panel.querySelector(":scope > script[type='application/json']");
  if (!data || panel.cbmConnected) return;
  panel.cbmConnected = true; // Not an attribute, which a copy of the panel would inherit.
  const { texts, lines, frames, resets } = JSON.parse(data.textContent);
  const controls = panel.querySelectorAll(":scope > .cbm-control > [name]");
  const names = [...controls].map((control) => control.name);
  const show = () => {
    let position = 0; // Frames are stored with the last control changing fastest.
    controls.forEach((control, c) => {
      const index = Number(control.value);
      position = position * texts[c].length + index;
      if (control.type === "range") {
        control.setAttribute("aria-valuetext", texts[c][index]);
        control.nextElementSibling.textContent = texts[c][index];
      }
    });
    const html = frames[position].map((number) => lines[number]).join("\n");
    panel.querySelector(":scope > .cbm-frame").innerHTML = html;
  };
  controls.forEach((control) => {
    control.addEventListener("input", () => {
      for (const [name, index] of Object.entries(resets[control.name] ?? {})) {
        controls[names.indexOf(name)].value = index;
      }
      show();
    });
    // The arrow keys are the control's, but Ctrl+S is the notebook's. Its Ctrl comes first.
    for (const type of ["keydown", "keyup", "focus"]) {
      control.addEventListener(type, ({ ctrlKey, metaKey }) => {
        control.toggleAttribute("data-lm-suppress-shortcuts", !ctrlKey && !metaKey);
      });
    }
    control.disabled = false;
  });
  panel.querySelector(":scope > .cbm-off").hidden = true;
});
