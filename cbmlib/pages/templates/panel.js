((panel) => {
  const { texts, lines, frames } = JSON.parse(panel.querySelector(":scope > script").textContent);
  const controls = panel.querySelectorAll(":scope > .cbm-control > [name]");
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
  controls.forEach((control) => control.addEventListener("input", show));
})(document.currentScript.parentElement);
