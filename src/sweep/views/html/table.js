// The table of trials, a page at a time, and the panel on one trial.

const PAGE = 25;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function dotted(parent, colour) {
  const dot = element("span", "", "dot");
  dot.style.background = colour;
  parent.prepend(dot);
  return parent;
}

function durationText(seconds) {
  const whole = Math.round(seconds);
  const two = (part) => String(Math.floor(part)).padStart(2, "0");
  if (whole >= 3600) return `${Math.floor(whole / 3600)}h${two((whole % 3600) / 60)}m`;
  return whole >= 60 ? `${Math.floor(whole / 60)}m${two(whole % 60)}s` : `${seconds.toFixed(1)}s`;
}

const column = (title, key, className = "", text = (t) => String(key(t) ?? "")) =>
  ({ title, key, className, text });

const columns = [
  column("Rank", (t) => t.rank, "numeric"),
  column("Trial", (t) => t.number, "numeric"),
  column("Status", (t) => statusText(t.status)),
  column(data.metric, (t) => t.score, "numeric", (t) => numberText(t.score)),
  column("Steps", (t) => t.steps, "numeric"),
  ...(data.trials.some((t) => t.cause) ? [column("Cause", (t) => t.cause || null, "cause")] : []),
  ...data.axes.map(({ name }, i) =>
    column(name, (t) => t.positions[i], "numeric", (t) => t.values[i] ?? "")),
  column("Time", (t) => t.seconds, "numeric", (t) => durationText(t.seconds)),
  column("Node", (t) => t.place || null),
];
const endedBadly =
  data.trials.filter((t) => ["diverged", "failed", "timed_out"].includes(t.status));
const view = { column: columns[0], sign: 1, page: 0, selected: null };

/** Empty cells go last, whichever way the column is sorted. */
function compare(first, second) {
  const [a, b] = [view.column.key(first), view.column.key(second)];
  if (a === null || b === null) return (a === null) - (b === null);
  return view.sign * (a < b ? -1 : a > b ? 1 : 0);
}

function headerCell(col) {
  const cell = element("th", "", col.className === "numeric" ? "numeric" : "");
  const button = cell.appendChild(element("button"));
  for (const part of col.title.split(/(?<=[./])/)) button.append(part, element("wbr"));
  button.onclick = () => {
    Object.assign(view, { sign: view.column === col ? -view.sign : 1, column: col, page: 0 });
    drawTable();
  };
  return cell;
}

function trialRow(trial) {
  const row = element("tr", "", trial === winner ? "winner" : "");
  row.classList.toggle("selected", trial === view.selected);
  for (const col of columns) {
    const cell = row.appendChild(element("td", col.text(trial), col.className));
    cell.title = cell.textContent;
  }
  dotted(row.children[2], trial === winner ? BEST : COLOURS[trial.status]);
  row.onclick = () => select(trial);
  return row;
}

function drawTable() {
  const head = document.querySelector("thead");
  if (!head.rows.length) head.insertRow().append(...columns.map(headerCell));
  for (const [i, cell] of [...head.rows[0].cells].entries()) {
    cell.ariaSort = columns[i] !== view.column ? null : view.sign > 0 ? "ascending" : "descending";
  }
  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = (t) => columns.some((col) => col.text(t).toLowerCase().includes(wanted));
  const pool = byId("bad").checked ? endedBadly : data.trials;
  const trials = pool.filter(matches).sort(compare);
  const first = view.page * PAGE;
  const shown = trials.slice(first, first + PAGE);
  document.querySelector("tbody").replaceChildren(...shown.map(trialRow));
  byId("page").textContent = !shown.length ? "No trials" :
    `${countText(first + 1)} to ${countText(first + shown.length)} of ${countText(trials.length)}`;
  byId("previous").disabled = !view.page;
  byId("next").disabled = first + PAGE >= trials.length;
}

/** Show one trial's curve and facts, or with null close the panel. */
function select(trial) {
  const panel = byId("selected");
  panel.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  view.selected = trial;
  panel.hidden = !trial;
  drawTable();
  if (!trial) return;
  const close = element("button", "Close");
  close.onclick = () => select(null);
  const chart = element("div", "", "chart");
  const facts = element("dl");
  for (const [name, value] of [
    ["Cause", trial.cause],
    [data.metric, trial.score !== null && `${numberText(trial.score)} at step ${trial.bestStep}`],
    ...data.axes.map((parameter, i) => [parameter.name, trial.values[i]]),
    ["Node", trial.place],
    ["Log", trial.log && `${data.folder}/${trial.log}`],
    ["Run it again", `${data.replay} ${trial.number}`],
  ]) {
    if (value) facts.append(element("dt", name), element("dd", value));
  }
  const title = element("h2", `Trial ${trial.number}, ${statusText(trial.status)}`);
  panel.replaceChildren(close, title, ...(trial.score === null ? [] : [chart]), facts);
  if (trial.score !== null) {
    const rivals = winner && winner !== trial ? [winner] : [];
    draw(chart, [...curveTrace(rivals, BEST, 1.5), ...curveTrace([trial], SELECTED, 2.5)],
      curveLayout([trial, ...rivals]));
  }
}
