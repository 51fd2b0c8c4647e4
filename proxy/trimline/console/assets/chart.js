const endOf = until => (new Date(until) > new Date() ? "now" : when(until));

// The saving over time: in dollars, or in tokens if nothing has a price.
function chart({ series, step_hours: step, total, until }) {
  const [unit, written] = hasNoPrice(total) ? ["tokens", count] : ["usd", dollars];
  const points = series.map(point => ({ ...point, saved: point[`saved_${unit}`], would: point[`would_save_${unit}`] }));
  const title = `${unit === "usd" ? "Saved" : "Tokens saved"} every ${step > 1 ? `${step} hours` : "hour"}`;
  const rows = points.filter(point => point.requests).reverse().map(point =>
    [when(point.time), amount(written(point.saved)), amount(written(point.would))]);
  return card(title,
    el("p", "legend", el("span", "gain", "■ Saved"), el("span", "loss", "■ Lost"), el("span", "shadow", "■ In shadow mode")),
    plot(points, written, until),
    el("details", "", el("summary", "", "Show the values"), table(["From", "Saved", "Would save"], rows)));
}

function plot(points, written, until) {
  const extent = sign => Math.max(...points.map(({ saved, would }) => Math.max(0, sign * saved) + Math.max(0, sign * would)));
  const down = extent(-1), up = extent(1) || (down ? 0 : 1);
  const share = value => `${(100 * value) / (up + down)}%`;
  const at = (node, value, height) => {
    Object.assign(node.style, { top: share(up - value), height: height ? share(height) : "" });
    return node;
  };
  const bar = (value, base, tone) => value && at(el("i", tone), base + Math.max(value, 0), Math.abs(value));
  const column = ({ time, saved, would }) => Object.assign(
    el("div", "", bar(saved, 0, saved < 0 ? "loss" : "gain"), bar(would, saved * would > 0 ? saved : 0, "shadow")),
    { title: `${when(time)}: saved ${written(saved)}, would save ${written(would)}` });
  const ticks = [0, ...[up, -down].filter(value => Math.abs(value) > (up + down) / 10)];
  const labels = ticks.map(value => at(el("span", "", written(value)), value));
  const axis = el("div", "y", labels);
  axis.style.width = `${Math.max(...labels.map(label => label.textContent.length))}ch`;
  const drawing = el("div", "plot quiet",
    axis,
    el("div", "bars", ticks.map(value => at(el("hr", ""), value)), points.map(column)),
    el("div", "x", el("span", "", when(points[0].time)), el("span", "", endOf(until))));
  return Object.assign(drawing, { role: "img", ariaLabel: "A bar chart. Its values follow." });
}
