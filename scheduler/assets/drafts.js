// Keeps each typed reason in this tab until its move is made, whatever else is done and wherever the browser goes.

const main = document.getElementById("main");
const prefix = `draft ${main?.dataset.address} ${JSON.stringify(main?.dataset.visitor)} `;

const made = new URLSearchParams(location.search).get("made");
if (made) {
  sessionStorage.removeItem(prefix + made);
  history.replaceState(null, "", location.pathname + location.hash);
}

for (const key of Object.keys(sessionStorage).filter((own) => own.startsWith(prefix))) {
  const [name, text] = [key.slice(prefix.length), sessionStorage.getItem(key) ?? ""];
  const box = [...document.querySelectorAll("textarea")].find((own) => own.dataset.draft === name);
  if (box && text) {
    box.value = text;
    box.closest("details")?.setAttribute("open", "");
  } else if (text) {
    // The move is no longer open, so its reason is shown one last time.
    const textContent = `That move is no longer open. You had written, for ${name}: ${text}`;
    const frame = Object.assign(document.createElement("div"), { className: "frame orphan" });
    frame.append(Object.assign(document.createElement("p"), { className: "notice said", textContent }));
    if (!document.querySelector("[role=alert]")?.textContent?.includes(text)) main?.before(frame);
    sessionStorage.removeItem(key);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement) sessionStorage.setItem(prefix + target.dataset.draft, target.value);
});
