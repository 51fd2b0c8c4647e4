// The cards of the page, from the answer of /trimline/savings.
const MAX_UNFOLDED = 3; // warnings, or causes of cache misses
const VERDICT_TONES = { worse: "loss", "no sign of harm": "gain" };

const notice = (title, words, yaml) => el("div", "notice", el("strong", "", title), " ", words, yamlBlock(yaml));

function policyYaml(yaml) {
  if (!yaml) return [];
  const [, key] = yaml.match(/^(?: {4})?(\w+):(?<!^teams:)/m);
  const where = key === "default_policy" ? "" : " The two lines above it only show where it belongs.";
  const words = [" block of your configuration with this one.", where, " Apply one change at a time, and the others here will allow for it."];
  return [el("p", "quiet", "Replace the ", el("code", "", key), words), yamlBlock(yaml)];
}

function folded(all, title, shown = MAX_UNFOLDED) {
  const rest = all.slice(shown);
  return el("div", "stack", all.slice(0, shown), rest.length > 0 &&
    el("details", "", el("summary", "", `${title}: ${rest.length}`), el("div", "stack", rest)));
}

function failures({ failed, total }) {
  const causes = Object.entries(failed).sort(([, a], [, b]) => b - a);
  const number = causes.reduce((sum, [, n]) => sum + n, 0);
  const statuses = causes.map(([cause, n]) => `${count(n)} with status ${cause}`).join(", ");
  return number > 0 && el("p", total.requests ? "quiet" : "warning",
    el("strong", "", `${requests(number)} arrived and failed`),
    `: ${statuses}. Where no error code is named, the upstream gave that status. The log has a line for each request.`);
}

function notices({ notices: others, made_up: isMock, made_up_requests: mockRequests }) {
  return [
    isMock && notice("These dollars are not real.", "The mock upstream echo answered, so nobody was billed. To reach your provider, start Trimline with --upstream URL, or set upstream in the configuration."),
    !isMock && mockRequests > 0 && el("p", "quiet", `Left out: ${requests(mockRequests)} to the mock upstream echo, which bills nobody.`),
    ...others.map(({ title, remedy, yaml }) => notice(title, remedy, yaml)),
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
      ? tile("Would save", savingIn(total, "would_save"), `${total.would_save_usd < 0 ? "a loss" : "more"}, if shadow mode were enforced`, notesOn(total, "would_save"))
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
  return el("div", "warning",
    el("strong", "", title), `, between ${when(loss.from)} and ${endOf(loss.until)}. ${loss.cause} ${loss.remedy}`,
    policyYaml(loss.yaml));
}

function cacheMisses(all) {
  const blocks = all.map(miss => el("div", "advice",
    el("p", "", el("strong", "", `${miss.team}: ${MISSES[miss.cause] ?? miss.cause}`),
      miss.usd > 0 && [", which cost ", amount(dollars(miss.usd), "loss")], ` on ${requests(miss.requests)}`),
    el("p", "", el("span", miss.repaired ? "gain" : "", miss.remedy), " ", el("span", "quiet", `The policy is “${miss.policy}”. `,
      link("Recorded misses", "requests", { team: miss.team, outcome: "missed" }))),
    policyYaml(miss.yaml)));
  const shown = Math.max(all.filter(miss => miss.yaml || miss.repaired).length, MAX_UNFOLDED);
  return all.length > 0 && card("Why the prompt cache missed", folded(blocks, "Other misses", shown));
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
  const judged = row.rollout_verdict, groups = [row.rollout.in, row.rollout.out];
  const line = (name, of) => [name, ...groups.map(group => (group?.requests ? of(group) : "–"))];
  const saving = (group, kind) => [savingIn(group, kind), ...notesOn(group, kind)];
  const measure = (name, values, written) => {
    const signed = value => `${value < 0 ? "−" : "+"}${written(Math.abs(value))}`;
    const interval = judged.has_interval && values && el("small", "", `The true difference is between ${signed(values.low)} and ${signed(values.high)}`);
    return [[name, interval], ...[values?.enforced, values?.shadow].map(value => (values ? written(value) : "–"))];
  };
  const evidence = judged ? [
    ["Conversations", ...judged.conversations.map(count)],
    ["Requests", ...judged.requests.map(count)],
    ["Requests that the policy changed, or would change", ...judged.changed.map(count)],
    measure("Model replies for each user turn", judged.steps_per_turn, value => value.toFixed(2)),
    measure("Repeated tool calls in 100 replies", judged.repeats_per_step, value => (100 * value).toFixed(1)),
  ] : [line("Requests", group => count(group.requests))];
  const share = judged ? ` to ${judged.share}% of the conversations` : "";
  return groups.some(Boolean) && card(`Rollout of “${row.policy}”${share} of ${row.team}`,
    judged && el("p", "", el("strong", VERDICT_TONES[judged.verdict] ?? "", `Verdict: ${judged.verdict}.`), " ", judged.remedy),
    table(["", "Enforced", "In shadow"], [
      ...evidence,
      line("Saved", group => saving(group, "saved")),
      line("Enforcing would also save", group => (group === row.rollout.out ? saving(group, "would_save") : "–")),
    ]),
    policyYaml(judged?.yaml));
}

function tally(heading, counts, words, all) {
  const rows = Object.entries(counts).sort(([, a], [, b]) => b - a);
  return rows.length > 0 &&
    table([heading, "Requests", "Share"], rows.map(([name, n]) => [inWords(name, words), count(n), percent(n, all)]));
}

// Each part keeps its place, even when empty, so that a refresh patches like with like.
function sections(data) {
  const { total } = data;
  const hasFigures = total.requests > 0 || total.summary_usd > 0;
  const isOver = new Date(data.until) < new Date();
  const awaitsRequest = !isOver && (!hasFigures || (data.made_up && data.setup.upstream !== "echo"));
  const opening = [
    el("p", "quiet", `From ${when(data.from)} until ${endOf(data.until)}. The page refreshes every few seconds, except where you have selected text.`),
    el("div", "stack", failures(data), awaitsRequest && !data.store.error && firstRequest(data),
      isOver && !hasFigures && card("No answered requests in this period")),
  ];
  return !hasFigures ? opening : [
    ...opening,
    el("div", "stack", notices(data)),
    tiles(data),
    folded(data.warnings.map(warning), "Smaller losses"),
    el("div", "stack", cacheMisses(data.cache_misses)),
    el("div", "pair", data.policies.map(rollout)),
    chart(data),
    ranking("Teams", data.teams),
    ranking("Models", data.models),
    card("What was done",
      tally("Outcome", total.outcomes, OUTCOMES, total.requests), tally("Reason", total.reasons, REASONS, total.requests)),
    el("p", "quiet", "A saving is shown as a range when Trimline cannot know what the provider's cache held, for example after a long pause. A warning says “probably” if the range also allows a gain."),
  ];
}
