// Takes a link's fragment through the sign-in, and takes this browser's other tabs along when it signs out.

const signedOut = new BroadcastChannel("signed-out");
const fragmentKey = `fragment ${location.pathname}`;

if (document.getElementById("sign-in")) {
  signedOut.postMessage(null);
} else if (document.getElementById("onward")) {
  sessionStorage.setItem(fragmentKey, location.hash);
} else {
  const fragment = sessionStorage.getItem(fragmentKey);
  sessionStorage.removeItem(fragmentKey);
  if (fragment) location.replace(fragment);

  // A page that answers a form would send the form again if it were reloaded.
  const address = document.getElementById("main")?.dataset.address ?? location.pathname + location.search;
  signedOut.onmessage = () => location.replace(`/sign-in?${new URLSearchParams({ next: address })}`);
  document.querySelector("[action='/sign-out']")?.addEventListener("submit", () => sessionStorage.clear());
}
