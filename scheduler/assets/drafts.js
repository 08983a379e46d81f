// Keeps each typed reason in this tab until its move is made, whatever else is done and wherever the browser goes.

const review = document.getElementById("main")?.dataset.address;

/** @param {string | undefined} name */
const key = (name) => `draft ${review} ${name}`;

const made = new URLSearchParams(location.search).get("made");
if (made) {
  sessionStorage.removeItem(key(made));
  history.replaceState(null, "", location.pathname + location.hash);
}

for (const box of document.querySelectorAll("textarea")) {
  box.value ||= sessionStorage.getItem(key(box.dataset.draft)) ?? "";
  if (box.value) box.closest("details")?.setAttribute("open", "");
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement) sessionStorage.setItem(key(target.dataset.draft), target.value);
});
