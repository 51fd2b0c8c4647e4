// The cards of the page, from the answer of /trimline/savings.
const MAX_NAMED = 3; // teams in a notice, and warnings that are not folded away

const notice = (title, words) => el("p", "notice", el("strong", "", title), " ", words);

function notices({ total, teams, made_up: isMock, made_up_requests: mockRequests, setup }) {
  const remedy = setup.asks_usage
    ? "Trimline asks for usage, so these answers were cut short, ran in mode off, or came from a server that reports none."
    : "Chat streams report usage only when asked, so remove ask_usage: false from the upstream.";
  const estimating = Object.keys(teams).filter(name => teams[name].estimated).sort((a, b) => teams[b].estimated - teams[a].estimated);
  const ignoring = Object.keys(teams).filter(name => teams[name].reasons.cache_lifetime_ignored);
  const share = total.prompt_usd ? ` and ${percent(total.estimated_usd, total.prompt_usd)} of the cost` : "";
  return [
    isMock && notice("These dollars are not real.", "The mock upstream echo answered, so nobody was billed. These figures disappear when the first real request arrives."),
    !isMock && mockRequests > 0 && el("p", "quiet", `Left out: ${requests(mockRequests)} to the mock upstream echo, which bills nobody.`),
    total.estimated > 0 && notice(
      `Estimated: ${count(total.estimated)} of ${requests(total.requests)}${share}.`,
      `Answers to ${estimating.slice(0, MAX_NAMED).join(", ")}${estimating.length > MAX_NAMED ? " and others" : ""} reported no usage, so the real bill may be far from this. ${remedy}`),
    total.unshared > 0 && notice(
      `Less sure: ${count(total.unshared)} of ${requests(total.requests)}.`,
      "The store was failing, so each worker priced them without knowing what the others had sent. The ranges are wider for that reason."),
    total.guessed > 0 && notice(
      `Guessed prices: ${count(total.guessed)} of ${requests(total.requests)}.`,
      "The price table lacks their model or their service tier. To state the prices, add them under models in the configuration."),
    total.reasons.cache_lifetime_ignored > 0 && notice(
      `The upstream ignored cache_lifetime on ${requests(total.reasons.cache_lifetime_ignored)}.`,
      `Its usage shows writes with the short lifetime for ${ignoring.slice(0, MAX_NAMED).join(", ")}. Check whether your gateway passes ttl on, or remove cache_lifetime.`),
  ];
}

function tiles({ total }) {
  const tile = (title, figure, ...notes) =>
    el("section", "card", el("p", "", title), el("p", "figure", figure), el("p", "quiet", ...notes));
  const share = percent(Math.abs(total.saved_usd), spent(total) + total.saved_usd);
  const against = !hasNoPrice(total) && `${share} ${total.saved_usd < 0 ? "above" : "below"} sending everything`;
  const isShadowed = total.outcomes.shadow || total.would_save_usd;
  return el("div", "tiles",
    tile("Saved", savingIn(total, "saved"), against, partsOf(total), notesOn(total, "saved")),
    isShadowed
      ? tile("Would save", savingIn(total, "would_save"), "more, if shadow mode were enforced", notesOn(total, "would_save"))
      : tile("Would save", "–", "Nothing ran in shadow mode"),
    tile("Prompts cost", hasNoPrice(total) ? "no price" : amount(dollars(total.prompt_usd)),
      requests(total.requests), total.summary_usd && el("small", "", "Summaries: ", amount(dollars(total.summary_usd)))),
    tile("Cache hit rate", percent(total.cached_tokens, total.prompt_tokens), `of ${count(total.prompt_tokens)} prompt tokens`));
}

function warning(loss) {
  const isEnforced = loss.mode === "enforce", probably = loss.certain ? "" : "probably ";
  const verb = isEnforced ? `${probably}added` : `would ${probably}add`;
  const least = dollars(loss.at_least_usd), lost = dollars(loss.lost_usd);
  const bound = least === lost || !loss.certain ? "" : ` (at least ${least})`;
  const against = isEnforced && loss.against === "caching" ? ", compared with caching alone" : "";
  const title = `Policy “${loss.policy}” ${verb} ${lost}${bound} to the bill of ${loss.team}${against}`;
  return el("p", "warning",
    el("strong", "", title), `, between ${when(loss.from)} and ${when(loss.until)}. ${loss.cause} ${loss.remedy}`);
}

function warnings(all) {
  const smaller = all.slice(MAX_NAMED);
  return el("div", "stack", all.slice(0, MAX_NAMED), smaller.length > 0 &&
    el("details", "", el("summary", "", `Smaller losses: ${smaller.length}`), el("div", "stack", smaller)));
}

function ranking(title, rows) {
  const saving = row => row.saved_usd + row.would_save_usd;
  const ranked = Object.entries(rows).sort(([, a], [, b]) => saving(b) - saving(a));
  return card(title, table(["Name", "Saved", "Would save", "Cost", "Cached", "Requests"], ranked.map(([name, row]) => [
    name || "(unnamed)",
    savingCell(row, "saved"),
    savingCell(row, "would_save"),
    cost(row),
    percent(row.cached_tokens, row.prompt_tokens),
    count(row.requests),
  ])));
}

function rollout(row) {
  const groups = [row.rollout.in, row.rollout.out];
  const line = (name, of) => [name, ...groups.map(group => (group?.requests ? of(group) : "–"))];
  const saving = (group, kind) => [savingIn(group, kind), ...notesOn(group, kind)];
  const priced = of => group => (hasNoPrice(group) ? "no price" : of(group));
  const repeats = figure => group =>
    (group.calls ? [`${((100 * group[figure]) / group.calls).toFixed(1)}%`, el("small", "", `${count(group[figure])} of ${count(group.calls)}`)] : "–");
  return groups.some(Boolean) && card(`Rollout of “${row.policy}” for ${row.team}`, table(["", "Enforced", "In shadow"], [
    line("Saved", group => saving(group, "saved")),
    line("As a share of sending everything", priced(group => percent(group.saved_usd, spent(group) + group.saved_usd))),
    line("Enforcing would also save", group => (group === row.rollout.out ? saving(group, "would_save") : "–")),
    line("Cost per request", priced(group => amount(dollars(spent(group) / group.requests)))),
    line("Cache hit rate", group => percent(group.cached_tokens, group.prompt_tokens)),
    line("Requests", group => count(group.requests)),
    line("Model replies for each user turn", group => (group.user_turns ? (group.steps / group.user_turns).toFixed(2) : "–")),
    line("Repeated tool calls whose earlier result was trimmed", repeats("repeats_out_of_view")),
    line("Repeated tool calls whose earlier result was in view", repeats("repeats_in_view")),
  ]));
}

function tally(heading, counts, words, all) {
  const inWords = name => {
    const [, family, detail] = name.match(/^(summary|[^:]*)[_:]?(.*)$/s);
    return words[name] ?? (words[family] ? `${words[family]} (${detail})` : name);
  };
  const rows = Object.entries(counts).sort(([, a], [, b]) => b - a);
  return rows.length > 0 &&
    table([heading, "Requests", "Share"], rows.map(([name, n]) => [inWords(name), count(n), percent(n, all)]));
}

function certainty({ total, models }) {
  const assumed = Object.entries(models).filter(([, model]) => model.assumed_from);
  const line = (words, n) => [words, count(n), percent(n, total.requests)];
  return card("How sure the figures are",
    table(["Basis", "Requests", "Share"], [
      line("Estimated: the answer reported no usage", total.estimated),
      line("No known price, so not counted in dollars. Add the prices under models in the configuration", total.unpriced),
      ...assumed.map(([name, model]) => line(`Guessed: ${name} is priced as ${model.assumed_from}`, model.requests)),
    ]),
    el("p", "quiet", "A saving is shown as a range when Trimline cannot know what the provider's cache held, for example after a long pause. A warning says “probably” if the range also allows a gain."));
}

// Each part keeps its place, even when empty, so that a refresh patches like with like.
function sections(data) {
  const { total } = data;
  return [
    el("div", "stack", notices(data)),
    tiles(data),
    warnings(data.warnings.map(warning)),
    chart(data),
    ranking("Teams", data.teams),
    ranking("Models", data.models),
    el("div", "pair", data.policies.map(rollout)),
    el("div", "pair",
      card("What was done",
        tally("Outcome", total.outcomes, OUTCOMES, total.requests), tally("Reason", total.reasons, REASONS, total.requests)),
      certainty(data)),
    el("p", "quiet", `Since ${when(data.from)}. Refreshes every few seconds, except where you have selected text.`),
  ];
}
