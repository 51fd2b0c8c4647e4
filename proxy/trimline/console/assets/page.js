// Asks for the figures, with the admin key if one is needed, and keeps them fresh.
const REFRESH_MS = 5000;

let key = "", since = "7d", latest = 0, timer;

function storeFault({ error, dropped_requests: dropped }) {
  return [
    error && `The ledger's store is failing (${error}), so these figures are less sure, and may be incomplete. Requests are still served, and new figures wait in memory. Check the store setting.`,
    dropped && `${count(dropped)} requests were left out while the store was failing.`,
  ].filter(Boolean).join(" ");
}

// A screen reader announces an alert each time that it is written.
function announce(selector, words) {
  if (find(selector).textContent !== words) find(selector).textContent = words;
}

function askForKey(refusal) {
  find("form").hidden = false;
  announce("#fault", "");
  find("#need").textContent = refusal.message;
  announce("#refusal", key ? "That key is not the admin key." : "");
  find("#key").ariaInvalid = Boolean(key);
  find("#empty").replaceChildren();
  find("main").replaceChildren();
  find("#key").focus();
}

function show(data) {
  if (find("form").contains(document.activeElement)) find("[aria-pressed=true]").focus();
  find("form").hidden = true;
  announce("#fault", storeFault(data.store));
  const hasFigures = data.total.requests > 0 || data.total.summary_usd > 0;
  const awaitsRequest = !hasFigures || (data.made_up && data.setup.upstream !== "echo");
  patchChildren(find("#empty"), awaitsRequest && !data.store.error ? [firstRequest(data)] : []);
  patchChildren(find("main"), hasFigures ? sections(data) : []);
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  for (const button of find("nav").children) button.ariaPressed = button.value === since;
  try {
    const headers = key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
    const response = await fetch(`savings?since=${since}`, { headers, signal: AbortSignal.timeout(20000) });
    if (!response.ok && response.status !== 401) throw new Error(`status ${response.status}`);
    const data = await response.json();
    if (turn !== latest) return;
    if (!response.ok) return askForKey(data.error);
    show(data);
  } catch (error) {
    if (turn !== latest) return;
    announce("#fault", `Trimline is not answering (${error.message}). Any figures below are out of date.`);
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

find("form").onsubmit = event => {
  event.preventDefault();
  key = find("#key").value.trim();
  find("#key").value = "";
  announce("#refusal", "");
  refresh();
};
for (const button of find("nav").children) {
  button.onclick = () => {
    since = button.value;
    getSelection().removeAllRanges(); // or its card would keep the figures of another period
    refresh();
  };
}
refresh();
