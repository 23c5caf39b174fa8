// The table of trials, a page at a time.

const MOST_METRIC_COLUMNS = 6;

const column = (title, key, className = "", text = (t) => String(key(t) ?? "")) =>
  ({ title, key, className, text });

const endingOf = (trial) => (is(trial, "stopped") ? "stopped" : statusText(trial.status));
const statusLabel = (trial) => [endingOf(trial),
  ...["baseline", "added", "front", "infeasible"].filter((flag) => is(trial, flag))].join(", ");

function columnsOf(view) {
  const some = (test, ...columns) => (data.trials.some(test) ? columns : []);
  const metricColumn = (metric) => column(data.metrics[metric], (t) => t.metrics[metric],
    "numeric", (t) => numberText(t.metrics[metric]));
  const leading = new Set([...data.sweeps.flatMap((s) => s.objectives.map(([m]) => m)), view.metric]);
  const others = [...data.metrics.keys()].filter((metric) => !leading.has(metric));
  return [
    column("Rank", (t) => t.order, "numeric", (t) => String(t.rank ?? "")),
    ...some(() => data.several, column("Sweep", (t) => t.sweep.name)),
    column("Trial", (t) => t.number, "numeric"),
    column("Status", statusLabel, "status"),
    ...[...leading].map(metricColumn),
    ...some((t) => t.means,
      column("Point", (t) => t.point ?? t.number, "numeric"),
      column("Mean", (t) => valueOf(pointOf(t), view.metric), "numeric",
        (t) => meanText(pointOf(t), view.metric))),
    column("Steps", (t) => t.steps, "numeric"),
    ...data.axes.map(({ name }, i) =>
      column(name, (t) => t.positions[i], "numeric", (t) => t.values[i] ?? "")),
    ...others.slice(0, MOST_METRIC_COLUMNS).map(metricColumn),
    column("Time", (t) => t.seconds, "numeric", (t) => durationText(t.seconds)),
    column("Node", (t) => t.place || null),
    ...some((t) => t.cause, column("Cause", (t) => t.cause || null, "cause")),
  ];
}

function headerCell(col, sorted, sign) {
  const button = element("button", breakable(col.title), { id: `sort-${col.title}` });
  button.onclick = () =>
    setState({ sort: col.title, down: col === sorted && sign > 0 ? "1" : "", page: "1" });
  return element("th", button, {
    className: col.className === "numeric" ? "numeric" : "",
    style: `min-width: ${Math.min(col.title.length / 2.5 + 3, 24)}ch`,
    ariaSort: col !== sorted ? null : sign > 0 ? "ascending" : "descending",
  });
}

function trialRow(trial, columns, selected, page) {
  const cells = columns.map((col) =>
    element("td", col.text(trial), { className: col.className, title: col.text(trial) }));
  const row = element("tr", cells, { id: `row-${trial.id}`, tabIndex: 0 });
  row.classList.toggle("winner", is(trial, "winner"));
  row.classList.toggle("selected", trial === selected);
  row.querySelector(".status").prepend(dot(is(trial, "winner") ? BEST : COLOURS[trial.status]));
  row.onclick = () => {
    if (!getSelection().isCollapsed && row.contains(getSelection().anchorNode)) return;
    setState({ trial: trial.id, page });
    byId("selected").scrollIntoView({ block: "nearest" });
  };
  row.onkeydown = (event) => {
    const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
    if (next) next.focus();
    else if (event.key === "Enter" || event.key === " ") row.click();
    else return;
    event.preventDefault();
  };
  return row;
}

function drawTable(view) {
  const { wanted, selected } = view;
  const columns = columnsOf(view);
  const sorted = columns.find((col) => col.title === wanted.sort) ?? columns[0];
  const sign = wanted.down ? -1 : 1;
  // Empty cells go last, whichever way the column is sorted.
  const trials = view.trials.map((trial) => [sorted.key(trial), trial]).sort(([a], [b]) =>
    (a === null || b === null ? (a === null) - (b === null) : sign * (a < b ? -1 : +(a > b))))
    .map(([, trial]) => trial);
  const asked = Math.floor(wanted.page) || Math.floor(trials.indexOf(selected) / PAGE) + 1;
  const page = Math.max(Math.min(asked, Math.ceil(trials.length / PAGE)), 1);
  const first = (page - 1) * PAGE;
  const shown = trials.slice(first, first + PAGE);

  const focused = document.activeElement.id;
  const table = document.querySelector("#trials table");
  table.tHead.replaceChildren(element("tr", columns.map((col) => headerCell(col, sorted, sign))));
  table.tBodies[0].replaceChildren(...shown.map((t) => trialRow(t, columns, selected, page)));
  if (focused) byId(focused)?.focus({ preventScroll: true });
  byId("page").dataset.number = page;
  byId("page").textContent = !shown.length ? "No trials" :
    `${countText(first + 1)} to ${countText(first + shown.length)} of ${countText(trials.length)}`;
  Object.assign(byId("previous"), { disabled: page === 1, onclick: () => setState({ page: page - 1 }) });
  Object.assign(byId("next"),
    { disabled: first + PAGE >= trials.length, onclick: () => setState({ page: page + 1 }) });
}
