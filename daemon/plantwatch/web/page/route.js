// Every view has an address, so Back, reload and bookmarks work as on any site.

export const currentQuery = () => Object.fromEntries(new URLSearchParams(location.search));

let onChange;
let wantedScroll = null;

export function go(search, { replace = false } = {}) {
  rememberScroll();
  history[replace ? "replaceState" : "pushState"](null, "", search === "?" ? location.pathname : search);
  onChange();
}

function rememberScroll() {
  history.replaceState({ scroll: scrollY }, "");
}

// Call it once a view has been drawn whole, since only then is there room to scroll.
export function restoreScroll() {
  if (wantedScroll !== null) scrollTo(0, wantedScroll);
  wantedScroll = null;
}

function arrive() {
  wantedScroll = history.state?.scroll ?? null;
  onChange();
}

function followLink(event) {
  const anchor = event.target.closest("a[href^='?']");
  if (!anchor || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const staysInPlace = anchor.closest(".spans, #tools");
  go(anchor.getAttribute("href"));
  if (!staysInPlace) scrollTo(0, 0);
}

export function startRouting(listener) {
  onChange = listener;
  history.scrollRestoration = "manual";
  document.addEventListener("click", followLink);
  addEventListener("popstate", arrive);
  addEventListener("beforeunload", rememberScroll);
  arrive();
}
