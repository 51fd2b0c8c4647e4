// The list of recorded requests, and one request beside what was forwarded.
const MIN_FOLDED_ROWS = 4;
const LAST_ROWS = 2; // These are never folded away.
const OPEN_ROWS = 6; // So many of the rows that changed are open at first.
const PREVIEW_CHARS = 160;
const TIME_FIELDS = ["from", "until"];

const moment = unixTime => new Date(1000 * unixTime).toLocaleString("en-US", { dateStyle: "medium", timeStyle: "medium" });
const hasFailed = entry => Boolean(entry.refused_with || entry.error);
const said = ({ tool, text }) => (tool ? `${tool}(${text})` : text);

function searchQuery() {
  const filled = [...new FormData(find("#search"))].filter(([, value]) => value.trim());
  const unixTime = (name, value) => new Date(value).getTime() / 1000 + (name === "until" ? 59.999 : 0);
  return new URLSearchParams(filled.map(([name, value]) => [name, TIME_FIELDS.includes(name) ? unixTime(name, value) : value.trim()]));
}

function fillSearch(teams, query) {
  const fields = find("#search").elements;
  fields.team.replaceChildren(new Option("All", ""), ...teams.map(team => new Option(team)));
  for (const name of ["team", "user", "id", "outcome"]) fields[name].value = query.get(name) ?? "";
  for (const name of TIME_FIELDS) {
    const time = new Date(1000 * (query.get(name) ?? NaN));
    fields[name].value = isNaN(time) ? "" : new Date(time - 60000 * time.getTimezoneOffset()).toISOString().slice(0, 16);
  }
}

function requestList({ teams, requests: entries, next_until: nextUntil }, query) {
  fillSearch(teams, query);
  const team = query.get("team");
  if (team ? !teams.includes(team) : !teams.length) {
    return [card("No request has been recorded",
      el("p", "", "Trimline records only the teams that ask for it. Add the last line below to the team's keys:"),
      yamlBlock(`teams:\n  ${/^[\w.-]+$/.test(team ?? "") ? JSON.stringify(team) : "support"}:\n    record: {keep: 7d}\n`),
      el("p", "quiet", "A recording in a file is not shown here. Read it with trimline explain --id."))];
  }
  if (!entries.length) {
    const advice = query.has("user") || query.has("id") ? "The user and the id must match exactly." : "A request is listed once its answer has ended.";
    return [card("No recorded request matches", el("p", "", advice))];
  }
  const rows = entries.map(entry => [
    link(moment(entry.at), "request", { id: entry.id }),
    entry.team || "–",
    entry.user ? el("span", "name", link(entry.user, "requests", { user: entry.user })) : "–",
    el("span", "name", entry.model),
    hasFailed(entry) ? el("span", "loss", `failed (${entry.error || entry.status})`) : entry.outcome,
    amount(`${count(entry.tokens_before)} → ${count(entry.tokens_after)}`),
    entry.cache_miss ? el("span", "loss", MISSES[entry.cache_miss]) : "–",
  ]);
  return [card("Recorded requests",
    table(["Time", "Team", "User", "Model", "Outcome", "Tokens", "Cache miss"], rows),
    nextUntil && el("p", "", link("Older requests", "requests", { ...Object.fromEntries(query), until: nextUntil })))];
}

function requestCards(request) {
  const answer = request.answer.map(said).join("\n");
  const absence = hasFailed(request) ? "The request failed. The error's text is not recorded." : "No text or tool call was recorded.";
  return [
    factsCard(request),
    request.cache_miss && missCard(request),
    card("What the model was sent", changesInWords(request), el("div", "messages", stretches(request))),
    card("The answer", answer ? textBox("", answer, []) : el("p", "quiet", absence)),
  ].filter(Boolean);
}

function factsCard(request) {
  const { usage } = request, isShadow = request.outcome === "shadow";
  const facts = {
    Time: moment(request.at),
    Team: request.team,
    User: request.user && link(request.user, "requests", { user: request.user }),
    Model: request.model,
    Policy: request.policy,
    "Tokens, as Trimline counts": `${count(request.tokens_before)} → ${count(request.tokens_after)}${isShadow ? " if enforced" : ""}`,
    "Read from the cache, as the provider counts": usage && `${count(usage.cached)} of ${count(usage.prompt)}`,
    Status: `${request.status} ${request.error}`,
  };
  const list = Object.entries(facts).filter(([, value]) => value).map(([name, value]) => el("div", "", el("small", "", name), value));
  const sentences = [OUTCOMES[request.outcome], ...request.reasons.map(reason => inWords(reason, REASONS))];
  return card(`Request ${request.id}`, el("div", "facts", list), el("p", "quiet", `${sentences.join(". ")}.`));
}

function missCard({ cache_miss: cause, missed_usd: usd, previous }) {
  const title = `It missed the prompt cache. ${MISSES[cause]}`;
  const cost = usd > 0 && el("p", "", `That cost ${dollars(usd)}. `, link("The Savings tab", "savings"), " says whether there is anything to do.");
  if (!previous) return card(title, cost, el("p", "", "The request before it is not recorded."));
  const { difference, seconds } = previous;
  const which = previous.is_same_conversation ? "The conversation's previous request" : "The team's previous request";
  const pause = seconds < 120 ? `${seconds.toFixed(1)} seconds` : `${Math.round(seconds / 60)} minutes`;
  const finding = difference ? `The first difference is in ${difference.place}.` : "Nothing in it was changed: this request only adds to it.";
  return card(title, cost,
    el("p", "", link(which, "request", { id: previous.id }), ` came ${pause} earlier. ${finding}`),
    difference && el("div", "sides",
      textBox("Before", difference.before, [], difference.after, "del"),
      textBox("Now", difference.after, [], difference.before, "ins")));
}

function changesInWords({ rows, outcome }) {
  const byRule = new Map();
  for (const rule of rows.flatMap(row => row.rules)) byRule.set(rule, (byRule.get(rule) ?? 0) + 1);
  const lines = [...byRule].map(([rule, n]) => el("li", "", el("code", "", rule), ` (${plural(n, "place")}): ${ruleInWords(rule)}`));
  if (!lines.length) return el("p", "", "No rule changed any text.");
  return el("div", "", outcome === "shadow" && el("p", "", "Shadow mode changed no text. If enforced, the policy would do this:"), el("ul", "", lines));
}

// Neighbouring messages with the same fate are folded into one line. Nothing is built until it is opened.
function stretches({ rows, outcome }) {
  const opened = new Set([...rows.filter(row => ["changes", "added"].includes(row.fate)).slice(0, OPEN_ROWS)]);
  const runs = [];
  rows.forEach((row, place) => {
    const standsAlone = row.number === null || opened.has(row) || hasBreakpoint(row) || place >= rows.length - LAST_ROWS;
    const kind = standsAlone ? place : `${row.fate} ${row.rules}`;
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, rows: [] });
    runs.at(-1).rows.push(row);
  });
  const line = row => messageRow(row, outcome, opened.has(row));
  return runs.flatMap(({ rows: run }) => {
    if (run.length < MIN_FOLDED_ROWS) return run.map(line);
    const title = `#${run[0].number} to #${run.at(-1).number}`;
    return fold(run[0].fate, [el("b", "", title), el("span", "", plural(run.length, "message")), fateOf(run[0], outcome)], () => run.map(line));
  });
}

const hasBreakpoint = row => row.breakpoints_before.length + row.breakpoints_after.length > 0;

function fateOf({ fate, rules }, outcome) {
  const by = outcome === "shadow" ? "; if enforced: " : " by ";
  return el("span", "fate", FATES[fate], rules.length > 0 && (fate !== "stays" || outcome === "shadow") && `${by}${rules.join(", ")}`);
}

function messageRow(row, outcome, isOpen) {
  const after = row.fate === "stays" ? row.before : row.after, isEdited = row.fate === "changes";
  const added = row.breakpoints_after.length - row.breakpoints_before.length;
  const title = [
    el("b", "", row.number === null ? row.role : `#${row.number} ${row.role}`),
    fateOf(row, outcome),
    row.breakpoints_after.length > 0 && el("span", "breakpoint", added > 0 ? "cache breakpoint added" : "cache breakpoint"),
    el("span", "preview", (row.before ?? after).slice(0, PREVIEW_CHARS)),
  ];
  return fold(row.fate, title, () => [el("div", "sides",
    textBox("From the app", row.before, row.breakpoints_before, isEdited && after, "del"),
    textBox("To the model", after, row.breakpoints_after, isEdited && row.before, "ins"))], isOpen);
}

function fold(className, title, content, isOpen) {
  const node = el("details", className, el("summary", "", title));
  const fill = () => node.children.length === 1 && node.append(...content());
  if (isOpen) fill();
  return Object.assign(node, { open: isOpen, ontoggle: fill });
}

// Shows a text with its cache breakpoints. The phrases that the other side lacks are put into the element `tag`.
function textBox(title, text, breakpoints, other, tag) {
  if (text === null) return el("div", "", el("small", "", `${title}: nothing`));
  const phrases = words => words.split(/(?<=[\n,{}[\]。]|[.!?] )/);
  const bare = phrase => phrase.replace(/[\s,{}[\]]/g, "");
  const known = other && new Set(phrases(other).map(bare));
  const box = Object.assign(el("pre", "text"), { tabIndex: 0 });
  let start = 0;
  for (const [end, lifetime] of [...breakpoints, [Infinity]]) {
    for (const phrase of known ? phrases(text.slice(start, end)) : [text.slice(start, end)]) {
      const isMarked = known && bare(phrase) && !known.has(bare(phrase));
      if (!isMarked) box.append(phrase);
      else if (box.lastChild?.localName === tag) box.lastChild.append(phrase);
      else box.append(el(tag, "", phrase));
    }
    if (end < Infinity) box.append(el("span", "breakpoint", `cache breakpoint ${lifetime}`.trim()));
    start = end;
  }
  box.normalize();
  return el("div", "", title && el("small", "", title), box);
}
