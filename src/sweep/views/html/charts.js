// The charts of scores. All that a user wrote passes through literal() on its way to plotly.

const data = JSON.parse(document.getElementById("data").textContent);
const ranked = data.trials.filter((t) => t.rank).sort((a, b) => a.rank - b.rank);
const winner = ranked[0];

const BEST = "#0a8554";
const SELECTED = "#7c3aed";
const COLOURS = {
  pruned: "#9db0c7", completed: "#2f6fd0", running: "#e59a12", paused: "#b79a5b",
  interrupted: "#b79a5b", pending: "#c9d0d9", diverged: "#c2409a", timed_out: "#8a4b1d",
  failed: "#d9453a",
};
const MOST_DOTS = 1000;
const MOST_CURVES = 300;

const byId = (id) => document.getElementById(id);
const note = (chart, text) => (byId(`${chart}-note`).textContent = text);
const statusText = (status) => status.replace("_", " ");
const numberText = (value) => (value === null ? "" : String(Number(value.toPrecision(5))));
const countText = (count) => count.toLocaleString("en");
const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** Plotly reads tags and entities in its labels. */
const literal = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function hoverText(trial) {
  const lines = data.axes.flatMap((axis, i) =>
    trial.values[i] === null ? [] : [`${axis.name} = ${trial.values[i]}`]);
  if (trial.score !== null) {
    lines.unshift(`${data.metric} ${numberText(trial.score)} at step ${trial.bestStep}`);
  }
  if (trial.cause) lines.push(trial.cause);
  const head = `<b>Trial ${trial.number}</b>, ${statusText(trial.status)}`;
  return [head, ...lines.slice(0, 14).map((line) => literal(clip(line, 70)))].join("<br>");
}

/** The first tenth, and the rest evenly thinned. */
function sample(trials, most) {
  if (trials.length <= most) return trials;
  const kept = most / 10;
  const stride = (trials.length - kept) / (most - kept);
  return Array.from({ length: most }, (_, i) =>
    trials[i < kept ? i : kept + Math.floor((i - kept) * stride)]);
}

const sampleNote = (total, most) => (total <= most ? "" :
  ` Of ${countText(total)} trials, the best ${most / 10} are drawn and ` +
  `${countText(most - most / 10)} others, evenly spread by rank.`);

const byStatus = (trials) => Object.keys(COLOURS)
  .map((status) => [status, trials.filter((t) => t.status === status)])
  .filter(([, group]) => group.length);

const axis = (title, more) => ({
  title: { text: literal(clip(title, 48)), standoff: 8 }, gridcolor: "#edf0f4",
  linecolor: "#c9d0d9", zeroline: false, automargin: true, exponentformat: "e", ...more,
});

/** Plotly's own ticks on a log axis are bare digits between the powers of ten. */
const LOG = { type: "log", minorloglabels: "complete", nticks: 4 };

/** A narrow chart has room for powers of ten only. */
function logAxis(values) {
  const decades = Math.log10(values.reduce((a, b) => Math.max(a, b), 0) /
    values.reduce((a, b) => Math.min(a, b), Infinity));
  return decades < 2 ? LOG : { type: "log", dtick: Math.ceil(decades / 6) };
}

const scoreAxis = () => axis(data.metric, byId("log").checked ? LOG : { type: "linear" });

const [TIME_UNIT, TIME_SCALE] = data.timeline.end > 3 * 3600 ? ["hours", 3600] :
  data.timeline.end > 180 ? ["minutes", 60] : ["seconds", 1];

async function draw(element, traces, layout) {
  const fresh = !element.data;
  element.classList.add("used"); // gives it the height that plotly is about to measure
  await Plotly.react(element, traces, {
    margin: { l: 50, r: 12, t: 20, b: 40 }, showlegend: false, hovermode: "closest",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5d6877" },
    hoverlabel: { align: "left", bgcolor: "white", font: { color: "#1c2430" } }, ...layout,
  }, {
    responsive: true, displaylogo: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  });
  if (fresh) {
    element.on("plotly_click", ({ points: [point] }) => {
      if (Number.isInteger(point.customdata)) select(data.trials[point.customdata]);
    });
  }
}

function dots(trials, xOf) {
  const trace = (group, marker) => ({
    mode: "markers", x: group.map(xOf), y: group.map((t) => t.score), marker,
    text: group.map(hoverText), hoverinfo: "text", customdata: group.map((t) => t.number),
  });
  const size = trials.length > 300 ? 4 : 7;
  const star = { color: BEST, size: 15, symbol: "star", line: { color: "white", width: 1 } };
  return [
    ...byStatus(trials).map(([status, group]) =>
      trace(group, { color: COLOURS[status], size, opacity: 0.85 })),
    trace(trials.filter((t) => t === winner), star),
  ];
}

function drawHistory() {
  if (!winner) return note("history", "No trial that can win has a score.");
  const records = [...data.records, [data.timeline.end, winner.score]];
  const line = {
    mode: "lines", line: { color: BEST, width: 2, shape: "hv" }, hoverinfo: "skip",
    x: records.map(([time]) => time / TIME_SCALE), y: records.map(([, score]) => score),
  };
  note("history", `A dot is a trial's best score.${sampleNote(ranked.length, MOST_DOTS)}`);
  const traces = dots(sample(ranked, MOST_DOTS), (t) => t.scoredAt / TIME_SCALE);
  traces.splice(-1, 0, line);
  return draw(byId("history"), traces,
    { xaxis: axis(TIME_UNIT, { rangemode: "tozero" }), yaxis: scoreAxis() });
}

/** Many curves as one trace, which draws far faster than a trace each. */
function curveTrace(trials, color, width) {
  const joined = (valuesOf) => trials.flatMap((t) => [...valuesOf(t), null]);
  const trace = (mode, pick) => ({
    mode, hoverinfo: "text", line: { color, width }, marker: { color, size: 3 + 1.5 * width },
    opacity: width > 1.5 ? 1 : 0.7,
    x: joined((t) => pick(t.curve[0])), y: joined((t) => pick(t.curve[1])),
    customdata: joined((t) => pick(t.curve[0]).map(() => t.number)),
    text: joined((t) => pick(t.curve[0].map((step, i) =>
      `Trial ${t.number}, step ${step}: ${numberText(t.curve[1][i])}`))),
  });
  return [trace("lines", (all) => all), trace("markers", (all) => all.slice(-1))];
}

function drawCurves() {
  const scored = [...ranked, ...data.trials.filter((t) => !t.rank && t.score !== null)];
  if (!scored.length) return note("curves", "No trial has reported a score.");
  const traces = byStatus(sample(scored, MOST_CURVES))
    .flatMap(([status, group]) => curveTrace(group, COLOURS[status], 1.2));
  if (winner) traces.push(...curveTrace([winner], BEST, 3));
  const rungs = data.rungs.length ? " Dotted lines are the rungs, where trials are pruned." : "";
  note("curves", `A line is a trial.${rungs}${sampleNote(scored.length, MOST_CURVES)}`);
  return draw(byId("curves"), traces, curveLayout(scored));
}

function curveLayout(trials) {
  const last = trials.reduce((most, t) => Math.max(most, t.steps), 0);
  return {
    xaxis: axis("step", last <= 12 ? { dtick: 1 } : {}), yaxis: scoreAxis(),
    shapes: data.rungs.filter((step) => step <= last).map((step) => ({
      type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, layer: "below",
      line: { color: "#5d6877", width: 1, dash: "dot" },
    })),
  };
}

/** Moves a trial a little off its tick, always by the same amount, so that dots do not pile up. */
const jitter = (trial) => (((trial.number * 0.618034) % 1) - 0.5) * 0.4;

async function drawParameters() {
  if (!data.axes.length) return note("parameters", "This sweep has no parameters.");
  if (!winner) return note("parameters", "No trial that can win has a score.");
  note("parameters", `A pruned trial's score is from fewer steps.${sampleNote(ranked.length, MOST_DOTS)}`);
  const grid = byId("parameters");
  while (grid.children.length < data.axes.length) grid.append(element("div", "", "chart"));
  for (const [i, { name, log, ticks }] of data.axes.entries()) {
    const users = ranked.filter((t) => t.positions[i] !== null);
    const part = users.length < ranked.length ? ` (in ${countText(users.length)} trials)` : "";
    const scale = ticks ? {
      tickvals: ticks.map((_, tick) => tick), ticktext: ticks.map((t) => literal(clip(t, 22))),
      range: [-0.5, ticks.length - 0.5], showgrid: false,
    } : log ? logAxis(users.map((t) => t.positions[i])) : {};
    const traces = dots(sample(users, MOST_DOTS), (t) => t.positions[i] + (ticks ? jitter(t) : 0));
    await draw(grid.children[i], traces, { xaxis: axis(name + part, scale), yaxis: scoreAxis() });
    await new Promise(setTimeout); // lets the page answer between charts
  }
}

function drawImportance() {
  const shares = data.importance;
  if (!shares.length) {
    return note("importance",
      "It takes two parameters and ten finished trials with differing scores to tell.");
  }
  const rough = ranked.length < 50 ? " With so few trials it is a rough guide." : "";
  note("importance", "Optuna's PED-ANOVA: how far the best trials' values stand out from all " +
    `the values tried.${rough}`);
  const rows = shares.map((_, i) => i);
  byId("importance").style.height = `${16 + 26 * shares.length}px`;
  return draw(byId("importance"), [{
    type: "bar", orientation: "h", y: rows, x: shares.map(([, share]) => share), hoverinfo: "skip",
    text: shares.map(([, share]) => `${Math.round(100 * share)}%`), textposition: "outside",
    marker: { color: COLOURS.completed }, cliponaxis: false,
  }], {
    margin: { l: 50, r: 50, t: 12, b: 4 }, xaxis: { visible: false, fixedrange: true },
    yaxis: axis("", {
      tickvals: rows, ticktext: shares.map(([name]) => `${literal(clip(name, 48))} `),
      autorange: "reversed", showgrid: false, fixedrange: true,
    }),
  });
}
