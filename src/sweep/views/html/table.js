// The table of trials, a page at a time.

function headerCell(col, sorted, sign) {
  const button = element("button", breakable(col.title), { id: `sort-${col.title}` });
  button.onclick = () =>
    setState({ sort: col.title, down: col === sorted && sign > 0 ? "1" : "", page: "1" });
  return element("th", button, {
    className: col.className,
    style: `min-width: ${Math.min(col.title.length / 2.5 + 3, 24)}ch`,
    ariaSort: col !== sorted ? null : sign > 0 ? "ascending" : "descending",
  });
}

function trialRow(trial, columns, selected, page) {
  const cells = columns.map((col) =>
    element("td", col.text(trial), { className: col.className, title: col.text(trial) }));
  const row = element("tr", cells, { id: `row-${trial.id}`, tabIndex: -1 });
  row.classList.toggle("winner", is(trial, "winner"));
  row.classList.toggle("selected", trial === selected);
  row.querySelector(data.several ? ".sweep" : ".status")
    .prepend(dot(is(trial, "winner") ? bestColour(trial.sweep) : colourOf(trial)));
  row.onclick = () => {
    if (!getSelection().isCollapsed && row.contains(getSelection().anchorNode)) return;
    setState({ trial: trial.id, page });
    byId("selected").scrollIntoView({ block: "nearest" });
  };
  row.onkeydown = (event) => {
    const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
    const opens = event.key === "Enter" || event.key === " ";
    if (next || opens) event.preventDefault();
    next?.focus();
    if (opens) openTrial({ trial: trial.id, page });
  };
  return row;
}

function drawTable(view) {
  const { wanted, selected } = view;
  const columns = tableColumns(view.metric);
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

  const table = document.querySelector("#trials table");
  table.tHead.replaceChildren(element("tr", columns.map((col) => headerCell(col, sorted, sign))));
  table.tBodies[0].replaceChildren(...shown.map((t) => trialRow(t, columns, selected, page)));
  // The rows are one stop for Tab, and the arrow keys move among them.
  const stop = table.querySelector(".selected") ?? table.tBodies[0].rows[0];
  if (stop) stop.tabIndex = 0;
  byId("page").dataset.number = page;
  byId("page").textContent = !shown.length ? "No trials" :
    `${countText(first + 1)} to ${countText(first + shown.length)} of ${countText(trials.length)}`;
  // A button that was disabled outright would lose the focus.
  const turn = (id, to, possible) => Object.assign(byId(id),
    { ariaDisabled: !possible, onclick: () => possible && setState({ page: to }) });
  turn("previous", page - 1, page > 1);
  turn("next", page + 1, first + PAGE < trials.length);
}
