"""How long choosing questions takes on the birds, in Python and in a browser. Run it alone."""

import shutil
from time import perf_counter

from playwright.sync_api import sync_playwright

import cbmlib
from cbmlib.intervention import correction_curve
from cbmlib.notebook.widgets import CaseExplorer

SLOWEST_OF_TEN = """() => {
  const { head, answers } = document.querySelector(".cbm-explorer").cbmExplorer;
  let slowest = 0;
  for (let turn = 0; turn < 10; turn++) {
    const start = performance.now();
    answers[head.nextQuestion(answers)] = 0;
    slowest = Math.max(slowest, performance.now() - start);
  }
  return slowest;
}"""


def main():
    birds = cbmlib.load_dataset("birds", roi="box")
    train, _, test = birds.split_and_hide(0.1, seed=1)
    model = cbmlib.fit(train, seed=1, image_size=140, progress=False)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        reading, start = model.read(test), perf_counter()
        correction_curve(reading)
        seconds = perf_counter() - start
        page.set_content(CaseExplorer(model, test.subset([0]))._repr_html_())
        print(
            f"A curve takes {seconds:.0f} s, and a question {page.evaluate(SLOWEST_OF_TEN):.0f} ms."
        )


if __name__ == "__main__":
    main()
