// Keeps a page up to date by changing only what differs, so that focus, typed text and open folds stay as they are.

const DEADLINE_MS = 20_000;

/**
 * Two nodes with the same key are the same thing at two times.
 * @param {Node} node
 */
function key(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const marks = node.id ? ["id"] : ["class", "href", "name", "action"];
  return [node.nodeName, ...marks.map((mark) => node.getAttribute(mark))].join(" ");
}

/**
 * Makes `shown` look like `fresh`, whose children it may take.
 * @param {Node} shown
 * @param {Node} fresh
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }

  const unused = [...shown.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = unused.findIndex((old) => key(old) === key(child));
    const [twin] = index < 0 ? [] : unused.splice(index, 1);
    if (twin) patch(twin, child);
    return twin ?? child;
  });
  for (const old of unused) old.remove();
  for (const [index, child] of children.entries()) {
    // A node that moves loses the focus, so the others move around the one that has it.
    const hasFocus = child.contains(document.activeElement);
    while (hasFocus && shown.childNodes[index] !== child) shown.childNodes[index]?.remove();
    if (shown.childNodes[index] !== child) shown.insertBefore(child, shown.childNodes[index] ?? null);
  }
}

/**
 * The ids from an element up to the page. If they stay the same, so does the element.
 * @param {Element | null} element
 * @returns {string}
 */
function place(element) {
  return element ? `${element.id} ${place(element.parentElement)}` : "";
}

/** @param {ParentNode} page */
function head(page) {
  return page.querySelector("#head")?.getAttribute("title");
}

/**
 * Whether the same form on the other page stands for another state of the review.
 * @param {Element} form
 * @param {Document} other
 */
function differs(form, other) {
  const [own, twin] = [form, other.getElementById(form.id)].map((one) => one?.querySelector("[name=shown]"));
  return Boolean(twin && !twin.isEqualNode(own ?? null));
}

/**
 * Why `fresh` must not be shown under someone who is about to make a move, if it must not.
 * @param {Element} main
 * @param {Document} fresh
 */
function obstacle(main, fresh) {
  const isInUse = (/** @type {HTMLFormElement} */ form) =>
    form.contains(document.activeElement) || form.querySelector("textarea")?.value;
  const inUse = [...main.querySelectorAll("form")].filter((form) => form.id && isInUse(form));
  const onBaseline = inUse.filter((form) => form.querySelector("[name=at]"));
  if (onBaseline.length && head(main) !== head(fresh)) {
    return `The head has moved to ${head(fresh)?.slice(0, 8)}, and this page still shows the old one.`;
  }
  if (inUse.some((form) => place(form) !== place(fresh.getElementById(form.id)))) {
    return "Things have changed, and the move that you began is no longer open.";
  }
  const isBehind = onBaseline.some((form) => differs(form, fresh));
  return isBehind ? "Things have changed since you began this move, and this page does not show it yet." : undefined;
}

/**
 * Brings the page up to date, or says why it is not.
 * @param {HTMLElement} main
 * @param {string} address
 * @returns {Promise<string | undefined>}
 */
async function refresh(main, address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(DEADLINE_MS) });
  // Whoever may no longer see this page gets the one that says so.
  if ([401, 403, 404].includes(response.status)) return void location.replace(address);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const freshMain = fresh.getElementById("main");
  if (!freshMain) return `The scheduler answered ${response.status}, so this page is out of date.`;
  const why = obstacle(main, fresh);
  if (why) return why;
  // Until the next refresh, a click that was meant for the old state cannot pass the new one.
  for (const form of fresh.querySelectorAll("form:has([name=at])")) {
    if (head(main) === head(fresh) && !differs(form, document)) continue;
    for (const button of form.querySelectorAll("button")) button.toggleAttribute("disabled");
  }
  patch(main, freshMain);
  document.title = fresh.title;
  return undefined;
}

/**
 * @param {HTMLElement} main
 * @param {HTMLElement} notice
 * @param {HTMLElement} control
 */
async function keepFresh(main, notice, control) {
  const address = main.dataset.address ?? location.pathname + location.search;
  const reload = Object.assign(document.createElement("a"), { href: address, textContent: "Reload" });
  control.hidden = false;
  for (;;) {
    await new Promise((wake) => {
      setTimeout(wake, Number(main.dataset.refreshSeconds) * 1000);
      document.onvisibilitychange = wake;
    });
    if (document.hidden || !control.querySelector(":checked")) continue;
    const why = await refresh(main, address).catch(() => "The scheduler does not answer, so this page is out of date.");
    // A screen reader reads the notice out whenever it is set.
    if (why !== notice.firstChild?.nodeValue) notice.replaceChildren(...(why ? [why, reload] : []));
  }
}

const [main, notice, control] = ["main", "stale", "refreshing"].map((id) => document.getElementById(id));
if (main?.dataset.refreshSeconds && notice && control) await keepFresh(main, notice, control);
