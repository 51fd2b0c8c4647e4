// Shows the view that the address names after its "#", asks for a key if one is needed, and keeps the savings fresh.
const REFRESH_MS = 5000;
const TIMEOUT_MS = 20000;
const VIEWS = {
  savings: { controls: "#periods", tab: "#savings", cards: sections },
  requests: { controls: "#search", tab: "#requests", cards: requestList },
  request: { tab: "#requests", cards: requestCards },
};

let key = "", latest = 0, timer;

function address() {
  const [name, ...rest] = location.hash.slice(1).split("?");
  const view = Object.hasOwn(VIEWS, name) ? name : "savings";
  return { view, query: rest.join("?") || (view === "savings" ? "since=7d" : "") };
}

function ask(path) {
  const headers = key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  return fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
}

function storeFault({ error, dropped_requests: dropped } = {}) {
  return [
    error && `The ledger's store is failing (${error}), so these figures are less sure, and may be incomplete. Requests are still served, and new figures wait in memory. Check the store setting.`,
    dropped && `${count(dropped)} requests were left out while the store was failing.`,
  ].filter(Boolean).join(" ");
}

// A screen reader announces an alert each time that it is written.
function announce(selector, words) {
  if (find(selector).textContent !== words) find(selector).textContent = words;
}

function showControls(shown) {
  for (const selector of ["#login", "#periods", "#search"]) find(selector).hidden = selector !== shown;
}

function askForKey(refusal, status) {
  const isWrong = Boolean(key) && status === 401;
  showControls("#login");
  announce("#fault", "");
  find("#need").textContent = status === 403 || refusal.message.includes("admin_key") ? refusal.message : "";
  announce("#refusal", isWrong ? "That key is not the admin key." : "");
  find("#key").ariaInvalid = isWrong;
  find("main").replaceChildren();
  find("#key").focus();
}

function show(view, query, data) {
  const focused = document.activeElement, wasInForm = find("#login").contains(focused);
  const focusedYaml = () => focused.closest(".yaml")?.firstChild.textContent, yamlBefore = focusedYaml();
  showControls(VIEWS[view].controls);
  announce("#fault", data.error ? data.error.message : storeFault(data.store));
  const cards = data.error ? [] : VIEWS[view].cards(data, new URLSearchParams(query));
  if (view === "savings") patchChildren(find("main"), cards);
  else find("main").replaceChildren(...cards);
  if (wasInForm) find("[aria-current=page]").focus();
  // A Copy button that has gone, or that would now copy something else, must not keep the focus.
  if (!focused.isConnected || focusedYaml() !== yamlBefore) find("main").focus({ preventScroll: true });
}

async function refresh() {
  const turn = ++latest, { view, query } = address();
  clearTimeout(timer);
  try {
    const response = await ask(`${view}?${query}`);
    const data = await response.json();
    if (turn !== latest) return;
    if ([401, 403].includes(response.status)) return askForKey(data.error, response.status);
    show(view, query, data);
    if (view !== "savings") return;
  } catch (error) {
    if (turn !== latest) return;
    announce("#fault", `Trimline is not answering (${error.message}). Any figures below are out of date.`);
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

// The old view goes at once, so that its figures never stand under another period's name.
function openView() {
  const { view, query } = address();
  const hadFocus = find("main").contains(document.activeElement);
  find("main").replaceChildren();
  if (hadFocus) find("main").focus();
  for (const link of find("nav").children) link.ariaCurrent = link.hash === VIEWS[view].tab ? "page" : null;
  for (const button of document.querySelectorAll("#periods [value]")) button.ariaPressed = button.value === query;
  refresh();
}

function go(view, query) {
  const before = location.hash;
  location.hash = `${view}?${query}`;
  if (location.hash === before) openView();
}

async function download() {
  try {
    const response = await ask(`savings?${address().query}&format=csv`);
    if (!response.ok) throw new Error((await response.json()).error.message);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(el("a", ""), { href, download: "trimline-savings.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS);
  } catch (error) {
    announce("#fault", `The download failed (${error.message}).`);
  }
}

function lastMonth() {
  const now = new Date();
  const day = (month, date) => new Date(Date.UTC(now.getUTCFullYear(), month, date)).toISOString().slice(0, 10);
  return `from=${day(now.getUTCMonth() - 1, 1)}&until=${day(now.getUTCMonth(), 0)}`;
}

// The newer clipboard API needs HTTPS, which a proxy inside a company often lacks.
function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  if (!document.execCommand("copy")) return;
  getSelection().removeAllRanges();
  button.textContent = "Copied";
}

find("#login").onsubmit = event => {
  event.preventDefault();
  key = find("#key").value.trim();
  find("#key").value = "";
  announce("#refusal", "");
  refresh();
};
find("#search").onsubmit = event => {
  event.preventDefault();
  find("main").focus({ preventScroll: true });
  go("requests", searchQuery());
};
find("#last-month").value = lastMonth();
for (const button of document.querySelectorAll("#periods [value]")) button.onclick = () => go("savings", button.value);
find("#download").onclick = download;
find("main").onclick = ({ target }) => { if (target.matches(".yaml button")) copy(target); };
onhashchange = openView;
openView();
