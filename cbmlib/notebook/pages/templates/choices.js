// The buttons of choices.html, for all the concepts of a page.

class Choices {
  /** Calls choose(k, value) at a press. A second press of one button gives null. */
  constructor(root, choose) {
    this.groups = [...root.querySelectorAll(".cbm-choices")].map((group) => [...group.children]);
    this.groups.forEach((buttons, k) => {
      for (const button of buttons) {
        button.disabled = false;
        button.addEventListener("click", (event) => {
          if (event.detail > 1) return; // a double click is meant as one
          choose(k, button.getAttribute("aria-pressed") === "true" ? null : Number(button.value));
        });
      }
    });
  }

  show(answers) {
    this.groups.forEach((buttons, k) => {
      for (const button of buttons) {
        button.setAttribute("aria-pressed", Number(button.value) === answers[k]);
      }
    });
  }
}
