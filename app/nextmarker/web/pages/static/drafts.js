// Keeps the unsaved input of each form[data-draft] in sessionStorage, so that it survives a reload, Back,
// the submission of another form and an expired session. Signing out, or a different user, deletes it.

const STORAGE_KEY = "nextmarker";
// Hidden fields that describe the record as the user saw it. The server detects a stale draft by them.
const PRECONDITION_FIELD = /^(revision$|idempotency_key$|unit\.|assay\.)/;
const { userId, pageUrl } = document.body.dataset;

// A response to a POST takes the URL of its page, so that reload and Back send a GET.
if (pageUrl) history.replaceState(null, "", pageUrl);

function updateState(update) {
  const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  const state = stored && (!userId || stored.userId === userId) ? stored : { userId, drafts: {} };
  const result = update(state);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(state));
  return result;
}

function getDraftKey(form) {
  return form.getAttribute("action");
}

function getValue(field) {
  return field.type === "checkbox" ? field.checked : field.value;
}

function listFields(form, values) {
  return [...form.elements].filter((field) => Object.hasOwn(values, field.name));
}

function saveDraft(form, editedField) {
  updateState(({ drafts }) => {
    const edits = drafts[getDraftKey(form)]?.edits ?? {};
    if (editedField) edits[editedField.name] = null;
    for (const field of listFields(form, edits)) edits[field.name] = getValue(field);
    const preconditions = [...form.elements]
      .filter((field) => form.dataset.draft !== "edits" && PRECONDITION_FIELD.test(field.name))
      .map((field) => [field.name, field.value]);
    drafts[getDraftKey(form)] = { edits, preconditions: Object.fromEntries(preconditions) };
  });
}

function deleteDraft(key) {
  updateState(({ drafts }) => delete drafts[key]);
}

function restoreDraft(form) {
  const key = getDraftKey(form);
  const { edits = {}, preconditions } = updateState(({ drafts }) => drafts[key]) ?? {};
  if (listFields(form, edits).every((field) => getValue(field) === edits[field.name])) return deleteDraft(key);
  const values = { ...preconditions, ...edits };
  for (const field of listFields(form, values)) {
    field[field.type === "checkbox" ? "checked" : "value"] = values[field.name];
  }
  const notice = form.querySelector("[data-draft-notice]");
  notice.hidden = false;
  notice.querySelector("a").addEventListener("click", (event) => {
    event.preventDefault();
    deleteDraft(key);
    location.reload();
  });
}

const submittedKey = updateState((state) => {
  const key = state.submittedKey;
  delete state.submittedKey;
  return key;
});
// A stored submission redirects to a signed-in page. After any other response the draft is still needed.
const [navigation] = performance.getEntriesByType("navigation");
if (submittedKey && userId && navigation.redirectCount) deleteDraft(submittedKey);

for (const form of document.querySelectorAll("form[data-draft]")) {
  if (pageUrl && getDraftKey(form) === submittedKey) saveDraft(form);
  else restoreDraft(form);
  form.addEventListener("input", (event) => saveDraft(form, event.target));
  form.addEventListener("submit", () => updateState((state) => (state.submittedKey = getDraftKey(form))));
}
document.querySelector("form[action='/sign-out']")?.addEventListener("submit", () => sessionStorage.clear());
