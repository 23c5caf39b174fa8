// One trial's own view, with the values of the winner or of a pinned trial beside its own.

const copyable = (text) => element("span",
  [element("code", text), element("button", "Copy", { className: "copy" })],
  { className: "copyable" });

function smallTable(titles, rows, id) {
  const head = element("tr", titles.map((title) => element("th", title)));
  const body = rows.map(([name, ...cells]) => element("tr",
    [element("td", name instanceof Node ? name : breakable(name)),
      ...cells.map((cell) => element("td", cell ?? ""))]));
  return element("table", [head, ...body], { id });
}

const part = (title, ...content) => [element("h3", title), ...content];

const rivalName = (rival) => (!is(rival, "winner") ? `trial ${rival.number}` :
  rival.means ? `winner's trial ${rival.number}` : "winner");
const sideTitles = (rival) => ["", "this trial", ...(rival ? [rivalName(rival)] : [])];

/** A trial's config as a Map, if the page has it. */
const configOf = (trial) => trial?.config && new Map([...trial.sweep.config, ...trial.config]);

/** The swept values, then the other keys that differ from the rival's, then all the rest. */
function configPart(trial, rival) {
  const sides = rival ? [trial, rival] : [trial];
  const swept = data.axes.map(({ name }, i) => [name, ...sides.map((t) => t.values[i])])
    .filter(([, ...values]) => values.some((value) => value !== null));
  const configs = sides.map(configOf);
  const keys = configs[0] ? [...new Set(configs.flatMap((config) => [...(config?.keys() ?? [])]))] : [];
  const rows = keys.filter((key) => !swept.some(([name]) => name === key))
    .map((key) => [key, ...configs.map((config) => config?.get(key))]);
  const differs = ([, own, other]) => Boolean(configs[1]) && own !== other;
  const shown = [...swept, ...rows.filter(differs)];
  const table = smallTable(sideTitles(rival), shown, "trial-config");
  shown.forEach(([, own, other], i) => table.rows[i + 1].classList.toggle("differs", !!rival && own !== other));
  const rest = rows.filter((row) => !differs(row)).map(([key, own]) => [key, own]);
  const more = element("details", [
    element("summary", `${configs[1] ? "Keys that are the same" : "Other keys"} (${rest.length})`),
    smallTable([], rest, "trial-whole-config"),
  ], { open: Boolean(document.querySelector("#selected details")?.open) });
  return part("Config", table, ...(rest.length ? [more] : []));
}

function metricsPart(trial, rival) {
  const sides = rival ? [trial, rival] : [trial];
  const rows = data.metrics.flatMap((name, metric) => (trial.metrics[metric] === null ? [] : [[
    element("button", breakable(name + (metric in trial.final ? ` (${trial.final[metric] || "after training"})` : "")),
      { className: "link", title: "Plot it", onclick: () => setState({ metric: name, log: "" }) }),
    ...sides.map((t) => numberText(t.metrics[metric])),
  ]]));
  const title = trial.bestStep === null ? "Metrics" : `Metrics at step ${trial.bestStep}`;
  return rows.length ? part(title, smallTable(sideTitles(rival), rows, "trial-metrics")) : [];
}

function repeatsPart(trial, metric) {
  const point = pointOf(trial);
  if (!point.means) return [];
  const rows = point.runs.map((number) => trial.sweep.trials[number]).map((run) => [
    element("button", `Trial ${run.number}`, { onclick: () => select(run), disabled: run === trial }),
    statusText(run.status), numberText(run.metrics[metric]),
  ]);
  return part("Repeats of this point", smallTable(["", "status", data.metrics[metric]],
    [...rows, ["Mean ± standard error", "", meanText(point, metric)]], "trial-repeats"));
}

function attemptsPart(trial) {
  const rows = trial.attempts.map(([step, seconds, place, ending], i) => [
    String(step), durationText(seconds), place,
    ending || (i === trial.attempts.length - 1 ? endingOf(trial) : "interrupted"),
  ]);
  return rows.length ?
    part("Attempts", smallTable(["from step", "time", "node", "end"], rows, "trial-attempts")) : [];
}

function logPart({ log, attempts, sweep, number }) {
  if (!attempts.length) return [];
  const why = log === undefined ? "This page has no room for its log and its whole config." :
    log === null ? "Its log could not be read." : "It printed nothing.";
  return part("End of its log",
    log ? element("pre", log, { tabIndex: 0 }) : element("p", why, { className: "note" }),
    copyable(`${sweep.logs} ${number}`));
}

function reusePart({ overrides, checkpoint, sweep, number }) {
  const texts = { Overrides: overrides, Checkpoint: checkpoint, "Run it again": `${sweep.replay} ${number}` };
  return Object.entries(texts).flatMap(([title, text]) => (text ? part(title, copyable(text)) : []));
}

/** The pinned trial, or the winner. In a comparison, a winner meets the best of the others. */
const rivalOf = (trial) =>
  [data.byId.get(state().pin), trial.sweep.winner, ...data.trials.filter((t) => is(t, "winner"))]
    .find((t) => t && t !== trial);

function drawTrial({ selected: trial, metric, wanted }) {
  const panel = byId("selected");
  panel.hidden = byId("to-trial").hidden = !trial;
  if (!trial) return;
  const rival = rivalOf(trial);
  panel.querySelector("h2").textContent = `${trialName(trial)}, ${statusLabel(trial)}`;
  byId("to-trial").textContent = `Trial ${trial.number} ↓`;
  const pinned = data.byId.get(wanted.pin);
  byId("pin").textContent = pinned ? `Unpin ${pinned.number}` : "Pin";
  byId("pin").onclick = () => setState({ pin: pinned ? "" : trial.id });
  note("trial", is(trial, "winner") ? "The winner." : trial.rank && `Rank ${countText(trial.rank)}.`,
    is(trial, "outside") && "It lies outside the space as that is now.",
    pinned === trial && "Select another trial to see this one beside it.",
    data.several && rival && `The ${rivalName(rival)} beside it is of ${rival.sweep.name}.`);
  const troubles = [trial.cause, ...(pointOf(trial).broken ?? []).map((text) => `Breaks ${text}`)];
  byId("trial-troubles").replaceChildren(
    ...troubles.filter(Boolean).map((text) => element("div", copyable(text), { className: "cause" })));
  byId("trial-details").replaceChildren(
    ...repeatsPart(trial, metric), ...configPart(trial, rival), ...metricsPart(trial, rival),
    ...attemptsPart(trial), ...logPart(trial), ...reusePart(trial));
  panel.querySelector("pre")?.scrollTo(0, 1e6);
}

function drawTrialCurve(view) {
  const { selected: trial, metric } = view;
  if (!hasCurve(trial, metric)) {
    return leaveOut("trial-curve", trial && !trial.curves[metric] &&
      `The page has no room for its curve of ${data.metrics[metric]}.`);
  }
  note("trial-curve");
  const drawable = (trials) => trials.filter((t) => t !== trial && hasCurve(t, metric));
  const rivals = drawable([rivalOf(trial)]);
  const repeats = drawable((pointOf(trial).runs ?? []).map((number) => trial.sweep.trials[number]));
  return draw(byId("trial-curve"), [
    ...curveTraces(repeats, metric, "#c4aef5", 1.5, "its repeats"),
    ...rivals.flatMap((t) =>
      curveTraces([t], metric, is(t, "winner") ? BEST : "#e08214", 2, rivalName(t))),
    ...curveTraces([trial], metric, SELECTED, 2.5, `trial ${trial.number}`),
  ], {
    ...curveLayout(view, [trial, ...rivals, ...repeats]), height: 220, showlegend: true,
    uirevision: `${trial.id} ${metric} ${view.log}`, margin: { l: 50, r: 12, t: 30, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
  });
}
