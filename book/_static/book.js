// What a small screen needs: figures that enlarge, sentences that wrap, and a sign on what scrolls.

const FIGURES = ".cell_output > img, :is(.cbm-frame, .first-figure) > img, :is(.cbm-card, .cbm-top) > :is(img, canvas)";
const SCROLLERS = `.cell_output .output, .cell_output pre, .cbm-frame,
  .pst-scrollable-table-container, div.math, div.math > mjx-container`;
const IN_COLUMNS = /\S {2,}\S/; // a line of a printed table, which wrapping would scramble

function enlarge(figure) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "enlarged" });
  const close = Object.assign(document.createElement("button"), { textContent: "Close" });
  const [src, alt] = [figure.src ?? figure.toDataURL(), figure.alt ?? figure.ariaLabel];
  dialog.append(close, Object.assign(new Image(), { src, alt, className: "dark-light" }));
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("img").decode().then(() => {
    const hidden = dialog.scrollWidth - dialog.clientWidth;
    dialog.scrollLeft = hidden / 2;
    if (hidden > 2) close.after(Object.assign(document.createElement("span"), { textContent: "← Scroll →" }));
  });
}

function keepColumns(printed) {
  const lines = printed.textContent.split(/(?<=\n)/).map((textContent) => {
    const className = IN_COLUMNS.test(textContent) ? "in-columns" : "";
    return Object.assign(document.createElement("span"), { textContent, className });
  });
  printed.replaceChildren(...lines);
}

function mark() {
  for (const figure of document.querySelectorAll(FIGURES)) figure.tabIndex = 0;
  for (const box of document.querySelectorAll(SCROLLERS)) {
    box.classList.toggle("scrolls", box.scrollWidth > box.clientWidth + 2);
  }
}

document.addEventListener("click", ({ target }) => target.matches(FIGURES) && enlarge(target));
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches(FIGURES)) return;
  event.preventDefault(); // or the same key would press the dialog's button
  enlarge(event.target);
});
// On a phone the contents are a drawer, which the theme leaves open over the section chosen.
document.addEventListener("click", ({ target }) => {
  const link = target.closest("dialog a[href^='#']");
  link?.closest("dialog").close();
});
window.addEventListener("load", async () => {
  document.querySelectorAll(".output.stream pre, .output.text_plain pre").forEach(keepColumns);
  mark();
  await window.MathJax?.startup?.promise;
  mark();
});
window.addEventListener("resize", mark);
window.addEventListener("input", mark); // a panel has changed its frame
