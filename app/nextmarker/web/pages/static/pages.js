// Progressive enhancement: every page works without this file.

document.querySelector("[data-form-error], [aria-invalid]")?.focus();
document.querySelector("[data-print]")?.addEventListener("click", () => print());

// The second submit of a double click would abort the first request.
const DOUBLE_CLICK_MS = 2000;
for (const form of document.querySelectorAll("form[method=post]")) {
  let sentAt = -Infinity;
  addEventListener("pageshow", () => (sentAt = -Infinity)); // Reset on a back/forward cache restore.
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < DOUBLE_CLICK_MS) event.preventDefault();
    else sentAt = event.timeStamp;
  });
}

// "/" focuses the search input, or the input of the awaited or next test.
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  const field = ["[type=search]", ".field:has(.awaited) input", ".field:has(.next) input", ".quantity input"]
    .map((selector) => document.querySelector(selector))
    .find(Boolean);
  if (field) {
    event.preventDefault();
    field.focus();
  }
});

// The back/forward cache would otherwise show a flash message a second time.
addEventListener("pagehide", () => document.querySelector("[data-flash]")?.remove());

// The registration form shows the covariates of the selected model only.
const modelSelect = document.querySelector("select[name=model]");
function showModelFieldsets() {
  for (const fieldset of document.querySelectorAll("fieldset[data-model]")) {
    fieldset.hidden = fieldset.dataset.model !== modelSelect.value;
  }
}
modelSelect?.addEventListener("change", showModelFieldsets);
showModelFieldsets();
