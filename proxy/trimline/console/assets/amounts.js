// How a row's cost and savings are written. A `kind` of saving is "saved" or "would_save".
const TONES = { saved: "gain", would_save: "shadow" };
const NOTABLE = 0.01; // of the untrimmed bill. A narrower range is not shown

const spent = row => row.prompt_usd + row.summary_usd;
const hasNoPrice = row => row.requests > 0 && row.unpriced === row.requests && !spent(row);
const amount = (words, tone = "") => el("span", `amount ${tone}`, words);
const tokens = number => `${count(Math.abs(number))} tokens ${number < 0 ? "more" : "fewer"}`;
const cost = row => amount(hasNoPrice(row) ? "no price" : dollars(spent(row)));

function savingIn(row, kind) {
  const usd = row[`${kind}_usd`], [least, most] = row[`${kind}_range_usd`];
  if (hasNoPrice(row)) return amount("no price");
  if (least < 0 && most > 0) return amount(dollars(usd)); // not even its sign is sure
  return amount(dollars(usd), usd < 0 ? "loss" : usd > 0 ? TONES[kind] : "");
}

// What the dollars alone would not tell.
function notesOn(row, kind) {
  const [least, most] = row[`${kind}_range_usd`], unpriced = row[`${kind}_unpriced_tokens`];
  const notes = [];
  if (most - least > NOTABLE * (spent(row) + row.saved_usd)) {
    const caveat = least < 0 && most > 0 && "gain or loss: ";
    notes.push(el("small", "", caveat, amount(dollars(least)), " to ", amount(dollars(most))));
  }
  if (unpriced) notes.push(el("small", "", hasNoPrice(row) ? tokens(unpriced) : `Also ${tokens(unpriced)} that have no price`));
  return notes;
}

// The two parts of the real saving.
function partsOf(row) {
  const part = (words, usd) => el("small", "", `${words}: `, amount(dollars(usd), usd < 0 ? "loss" : ""));
  const hasParts = row.saved_by_caching_usd || row.saved_by_trimming_usd;
  return hasParts ? [part("By caching", row.saved_by_caching_usd), part("By trimming", row.saved_by_trimming_usd)] : [];
}

function savingCell(row, kind) {
  const notes = [...(kind === "saved" ? partsOf(row) : []), ...notesOn(row, kind)];
  return row[`${kind}_usd`] || notes.length ? [savingIn(row, kind), ...notes] : "–";
}
