// Names reach the page only through `append` and properties, which never read them as markup.
const OUTCOMES = {
  rewritten: "Trimmed, or marked for the cache",
  unchanged: "Left as it was",
  shadow: "Measured in shadow mode, and sent whole",
  off: "Sent whole, since trimming is off",
  fallback: "Sent whole, since the rewrite failed",
};
const REASONS = {
  unknown_shape: "The request had an unknown shape",
  unknown_encoding: "The request had an unknown compression",
  invalid_history: "A tool call lacked its result, or a result its call",
  provider_state: "The provider holds part of the history",
  signed_thinking: "Signed thinking ruled out a cut",
  drop_stale_thinking: "The provider was asked to drop stale thinking",
  retried_without_thinking: "Sent again without signed thinking",
  retried_without_beta: "Sent again without a beta that was refused",
  cache_marks_added: "Cache marks were added",
  retried_without_cache_marks: "Sent again without the cache marks that were added",
  marked_for_cache: "Documents stayed whole: the client marked them for the cache",
  retried_with_original: "Refused, and sent again as it came",
  rewrite_refused: "Our rewrite was refused, and the original was not",
  left_whole: "Sent whole for a while, since a rewrite of it was refused",
  learnt_window: "Cut to fit a window that a refusal had shown",
  documents_dropped: "Attached documents no longer fitted the window",
  request_over_window: "The request alone did not fit the window",
  over_window: "Even the smallest view did not fit the window",
  results_shortened: "Tool results were shortened to fit the window",
  retried_for_length: "Refused as too long, and sent again smaller",
  refused_for_length: "Refused as too long",
  rule_not_applied: "A tool rule found none of its fields",
  layout_unclear: "A long message stayed whole: its layout was unclear",
  documents_unmatched: "Documents stayed whole: none matched the question",
  conditions_left_out: "The user's conditions overflowed the summary",
  store_unavailable: "The summary store was unavailable",
  deadline: "The rewrite ran out of time",
  summary: "The built-in summary stood in for the model's",
  check_failed: "The rewrite failed a validity check",
  error: "The rewrite hit a bug",
};
const REFRESH_MS = 5000;

const find = selector => document.querySelector(selector);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const count = number => number.toLocaleString("en-US");
const percent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–");
const when = time => new Date(time).toLocaleString("en-US", { month: "short", day: "numeric", hour: "numeric" });
const spent = row => row.prompt_usd + row.summary_usd;
const saving = row => row.saved_usd + row.would_save_usd;

function el(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

function dollars(amount) {
  const digits = amount && Math.abs(amount) < 0.1 ? { maximumSignificantDigits: 3 } : {};
  return (amount || 0).toLocaleString("en-US", { style: "currency", currency: "USD", ...digits }).replace("-", "−");
}

function signed(amount, tone = "gain") {
  return el("span", amount < 0 ? "loss" : amount > 0 ? tone : "", dollars(amount));
}

const card = (title, ...children) => el("section", "card", el("h2", "", title), ...children);

function table(heads, rows) {
  const line = (tag, cells) => el("tr", "", ...cells.map(cell => el(tag, "", cell)));
  return el("div", "scroll", el("table", "", line("th", heads), ...rows.map(cells => line("td", cells))));
}

function tiles(total) {
  const tile = (title, figure, note) =>
    el("section", "card", el("p", "", title), el("p", "figure", figure), el("p", "quiet", note));
  const share = percent(Math.abs(total.saved_usd), spent(total) + total.saved_usd);
  return el("div", "tiles",
    tile("Saved", signed(total.saved_usd), `${share} ${total.saved_usd < 0 ? "above" : "below"} sending everything`),
    tile("Would save", signed(total.would_save_usd, "shadow"), "if shadow mode were enforced"),
    tile("Prompts cost", dollars(total.prompt_usd), `Requests: ${count(total.requests)}. Summaries: ${dollars(total.summary_usd)}`),
    tile("Cache hit rate", percent(total.cached_tokens, total.prompt_tokens), `of ${count(total.prompt_tokens)} prompt tokens`));
}

function warnings(row) {
  const warning = (title, remedy) => el("p", "warning", el("strong", "", title), " ", remedy);
  const who = `Policy “${row.policy}”`;
  const cut = "Moving the cut breaks the prompt cache: use summarize_beyond: auto, or under auto raise keep_last.";
  const remedy = row.summary_usd > -row.saved_usd
    ? "Its summary calls cost more than trimming saves: remove summary.model, or name a cheaper one."
    : `${cut} To stop the loss now, set mode: shadow.`;
  return [
    row.saved_usd < 0 && warning(`${who} added ${dollars(-row.saved_usd)} to the bill of ${row.team}.`, remedy),
    row.would_save_usd < 0 &&
      warning(`${who} would add ${dollars(-row.would_save_usd)} to the bill of ${row.team}.`, `Don't enforce it yet. ${cut}`),
  ];
}

function chart({ series, step_hours }) {
  const extent = sign => Math.max(...series.map(point => sum([point.saved_usd, point.would_save_usd], usd => Math.max(0, sign * usd))));
  const down = extent(-1), up = extent(1) || (down ? 0 : 0.01);
  const share = usd => `${(100 * usd) / (up + down)}%`;
  const at = (node, usd, height) => {
    Object.assign(node.style, { top: share(up - usd), height: height ? share(height) : "" });
    return node;
  };
  const bar = (usd, base, tone) => usd && at(el("i", tone), base + Math.max(usd, 0), Math.abs(usd));
  const column = ({ time, saved_usd: saved, would_save_usd: would }) => Object.assign(
    el("div", "", bar(saved, 0, saved < 0 ? "loss" : "gain"), bar(would, saved * would > 0 ? saved : 0, "shadow")),
    { title: `${when(time)}: saved ${dollars(saved)}, would save ${dollars(would)}` });
  const ticks = [0, ...[up, -down].filter(usd => Math.abs(usd) > (up + down) / 10)];
  return card(`Saved every ${step_hours > 1 ? `${step_hours} hours` : "hour"}`,
    el("p", "legend", el("span", "gain", "■ Saved"), el("span", "loss", "■ Lost"), el("span", "shadow", "■ In shadow mode")),
    el("div", "plot quiet",
      el("div", "y", ...ticks.map(usd => at(el("span", "", dollars(usd)), usd))),
      el("div", "bars", ...ticks.map(usd => at(el("hr", ""), usd)), ...series.map(column)),
      el("div", "x", el("span", "", when(series[0].time)), el("span", "", "now"))));
}

function ranking(title, rows) {
  const ranked = Object.entries(rows).sort(([, a], [, b]) => saving(b) - saving(a));
  return card(title, table(["Name", "Saved", "Would save", "Cost", "Cached", "Requests"], ranked.map(([name, row]) => [
    name || "(unnamed)",
    row.saved_usd ? signed(row.saved_usd) : "–",
    row.would_save_usd ? signed(row.would_save_usd, "shadow") : "–",
    row.unpriced === row.requests && !spent(row) ? "no price" : dollars(spent(row)),
    percent(row.cached_tokens, row.prompt_tokens),
    count(row.requests),
  ])));
}

function rollout(row) {
  const groups = [row.rollout.in, row.rollout.out];
  const line = (name, of) => [name, ...groups.map(group => (group ? of(group) : "–"))];
  return groups.some(Boolean) && card(`Rollout of “${row.policy}” for ${row.team}`, table(["", "Enforced", "In shadow"], [
    line("Cost per request", group => dollars(spent(group) / group.requests)),
    line("Cache hit rate", group => percent(group.cached_tokens, group.prompt_tokens)),
    line("Requests", group => count(group.requests)),
  ]));
}

function tally(heading, counts, words, requests) {
  const inWords = name => {
    const [, family, detail] = name.match(/^(summary|[^:]*)[_:]?(.*)$/s);
    return words[name] ?? (words[family] ? `${words[family]} (${detail})` : name);
  };
  const rows = Object.entries(counts).sort(([, a], [, b]) => b - a);
  return rows.length > 0 &&
    table([heading, "Requests", "Share"], rows.map(([name, n]) => [inWords(name), count(n), percent(n, requests)]));
}

function certainty({ estimated, unpriced, requests }, models) {
  const assumed = Object.entries(models).filter(([, model]) => model.assumed_from);
  const line = (words, n) => [words, count(n), percent(n, requests)];
  return card("How sure the figures are", table(["Basis", "Requests", "Share"], [
    line("Estimated: the answer stated no usage. Chat streams need include_usage", estimated),
    line("Unpriced, so missing from the dollars. Give the model's prices under models", unpriced),
    ...assumed.map(([name, model]) => line(`Assumed: ${name} is priced as ${model.assumed_from}`, model.requests)),
  ]));
}

function sections(data) {
  const { total } = data;
  return [
    tiles(total),
    ...data.policies.flatMap(warnings),
    chart(data),
    el("div", "pair",
      ranking("Teams", data.teams),
      ranking("Models", data.models),
      ...data.policies.map(rollout),
      card("What was done",
        tally("Outcome", total.outcomes, OUTCOMES, total.requests), tally("Reason", total.reasons, REASONS, total.requests)),
      certainty(total, data.models)),
    el("p", "quiet", `Since ${when(data.from)}. Refreshes every few seconds.`),
  ].filter(Boolean);
}

function storeFault({ error, dropped_requests: dropped }) {
  return [
    error && `The ledger's store is failing (${error}), so these figures may be incomplete. Requests are still served, and new figures wait in memory. Check the store setting.`,
    dropped && `${count(dropped)} requests were left out while the store was failing.`,
  ].filter(Boolean).join(" ");
}

let key = "", since = "7d", shown = "", latest = 0, timer;

function say(fault) {
  Object.assign(find("#fault"), { textContent: fault, hidden: !fault });
}

function show(status, text) {
  const data = JSON.parse(text), locked = status === 401;
  if (!locked && status !== 200) throw new Error(`status ${status}`);
  say(locked ? "" : storeFault(data.store));
  find("form").hidden = !locked;
  find("#refusal").textContent = locked ? `${key ? "That key was refused. " : ""}${data.error.message}` : "";
  find("#empty").hidden = locked || data.total.requests > 0 || Boolean(data.store.error);
  if (text !== shown) find("main").replaceChildren(...(data.total?.requests ? sections(data) : []));
  shown = text;
  if (locked) find("#key").focus();
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  for (const button of find("nav").children) button.ariaPressed = button.value === since;
  try {
    const headers = key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
    const response = await fetch(`savings?since=${since}`, { headers, signal: AbortSignal.timeout(20000) });
    const text = await response.text();
    if (turn !== latest) return;
    show(response.status, text);
    if (response.status === 401) return;
  } catch (error) {
    if (turn !== latest) return;
    say(`Trimline is not answering (${error.message}). Any figures below are out of date.`);
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

find("form").onsubmit = event => {
  event.preventDefault();
  key = find("#key").value.trim();
  find("#key").value = "";
  refresh();
};
for (const button of find("nav").children) {
  button.onclick = () => {
    since = button.value;
    refresh();
  };
}
find("#empty pre").textContent = `python3 -c 'import json
day = [{"role": "user", "content": "And the next day?"}, {"role": "assistant", "content": "The beach. " * 40}]
print(json.dumps({"model": "gpt-4o", "messages": day * 400 + day[:1]}))' |
curl -sS -o /dev/null -H 'Content-Type: application/json' -d @- '${new URL("../v1/chat/completions", location)}'`;
refresh();
