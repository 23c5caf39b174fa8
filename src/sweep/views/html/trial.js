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

function rivalName(rival) {
  const name = is(pointOf(rival), "winner") ? "winner" : `trial ${rival.number}`;
  return [data.several ? `${name} of ${rival.sweep.name}` : name, repeatName(rival)].filter(Boolean).join(", ");
}

const sideTitles = (trial, rival) =>
  [["this trial", repeatName(trial)].filter(Boolean).join(", "), ...(rival ? [rivalName(rival)] : [])];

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
  const table = smallTable(["", ...sideTitles(trial, rival)], shown, "trial-config");
  shown.forEach(([, own, other], i) => table.rows[i + 1].classList.toggle("differs", !!rival && own !== other));
  const rest = rows.filter((row) => !differs(row)).map(([key, own]) => [key, own]);
  const more = element("details", [
    element("summary", `${configs[1] ? "Keys that are the same" : "Other keys"} (${rest.length})`),
    smallTable([], rest, "trial-whole-config"),
  ], { open: Boolean(document.querySelector("#selected details")?.open) });
  return part("Config", table, ...(rest.length ? [more] : []));
}

/** Each trial's metrics are those at its own score's step, unless a cell says otherwise. */
function metricsPart(trial, rival) {
  const sides = rival ? [trial, rival] : [trial];
  const rows = data.metrics.flatMap((name, metric) => (trial.metrics[metric] === null ? [] : [[
    element("button", breakable(name),
      { className: "link", title: "Plot it", onclick: () => setState({ metric: name, log: "" }) }),
    ...sides.map((t) => numberText(t.metrics[metric]) + (t.origins[metric] ? ` (${t.origins[metric]})` : "")),
  ]]));
  const titles = sideTitles(trial, rival)
    .map((title, i) => title + (sides[i].bestStep === null ? "" : `\nat step ${sides[i].bestStep}`));
  return rows.length ? part("Metrics", smallTable(["", ...titles], rows, "trial-metrics")) : [];
}

/** The point's runs beside the same repeats of the rival point, and the means of those they share. */
function repeatsPart(trial, rivalPoint, metric) {
  const point = pointOf(trial);
  if (!point.means) return [];
  const other = rivalPoint?.means && rivalPoint !== point ? rivalPoint : null;
  const cell = (run) => (!run ? "" : numberText(run.metrics[metric]) +
    (run.status === "completed" ? "" : ` (${endingOf(run)})`));
  const rows = runsOf(trial).map((run) => [
    repeatName(run) || "not counted",
    element("button", String(run.number),
      { id: `run-${run.id}`, className: run === trial ? "" : "link", onclick: () => select(run) }),
    cell(run), ...(other ? [cell(sameRepeat(other, run))] : []),
  ]);
  const counts = (run) => run && pointOf(run).counted.includes(run.number) && run.metrics[metric] !== null;
  const shared = runsOf(trial).map((run) => [run, ...(other ? [sameRepeat(other, run)] : [])])
    .filter((runs) => runs.every(counts));
  const means = (shared[0] ?? []).map((first, side) => (shared.length === pointOf(first).counted.length ?
    meanText(pointOf(first), metric) :
    numberText(sum(shared.map((runs) => runs[side].metrics[metric])) / shared.length)));
  const titles = ["", "trial", "this point",
    ...(other ? [is(other, "winner") ? "winner" : `point ${other.number}`] : [])];
  const lead = is(point, "winner") ? other?.sweep === point.sweep && other.lead : point.lead;
  return part(`${data.metrics[metric]} by ${point.fold >= 0 ? "fold" : "repeat"}`,
    smallTable(titles, [...rows, ...(means.length ? [[`mean of ${shared.length}`, "", ...means]] : [])],
      "trial-repeats"),
    element("p", lead || "", { className: "note", id: "trial-lead" }));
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

/** The run of a point that has this trial's fold or seed, if there is one. */
const sameRepeat = (point, trial) =>
  runsOf(point).find((run) => run.repeat >= 0 && run.repeat === trial.repeat);

/**
 * The point that a trial is set beside: the pinned one, or the winner. A winner meets the best of
 * the other sweeps, or else, with repeats, its runner-up.
 */
function rivalPointOf(trial) {
  const { winner, runnerUp } = trial.sweep;
  return [data.byId.get(state().pin), winner, ...data.trials.filter((t) => is(t, "winner")), runnerUp]
    .filter(Boolean).map(pointOf).find((point) => point !== pointOf(trial));
}

/** The run that a trial is set beside. Folds differ in difficulty, so only the same one will do. */
function rivalOf(trial) {
  const [pinned, point] = [data.byId.get(state().pin), rivalPointOf(trial)];
  if (pinned && pinned !== trial && !(pinned.repeat >= 0 && trial.repeat >= 0 && pointOf(pinned) === point)) {
    return pinned;
  }
  return point?.means && pointOf(trial).means ? sameRepeat(point, trial) : point;
}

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
  note("trial", repeatName(trial) && `It is ${repeatName(trial)} of point ${trial.point}.`,
    is(pointOf(trial), "winner") ? "The winner." : trial.rank && `Rank ${countText(trial.rank)}.`,
    is(trial, "outside") && "It lies outside the space as that is now.",
    pinned === trial && "Select another trial to see this one beside it.");
  const troubles = [trial.cause, ...(pointOf(trial).broken ?? []).map((text) => `Breaks ${text}`)];
  byId("trial-troubles").replaceChildren(
    ...troubles.filter(Boolean).map((text) => element("div", copyable(text), { className: "cause" })));
  byId("trial-details").replaceChildren(
    ...repeatsPart(trial, rivalPointOf(trial), metric), ...configPart(trial, rival),
    ...metricsPart(trial, rival), ...attemptsPart(trial), ...logPart(trial), ...reusePart(trial));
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
  const repeats = drawable(runsOf(trial));
  return draw(byId("trial-curve"), [
    ...curveTraces(repeats, metric, "#c4aef5", 1.5, "its repeats"),
    ...rivals.flatMap((t) =>
      curveTraces([t], metric, is(pointOf(t), "winner") ? bestColour(t.sweep) : NEUTRAL, 2,
        literal(rivalName(t)))),
    ...curveTraces([trial], metric, SELECTED, 2.5, `trial ${trial.number}`),
  ], {
    ...curveLayout(view, [trial, ...rivals, ...repeats]), height: 220, showlegend: true,
    uirevision: `${trial.id} ${metric} ${view.log}`, margin: { t: 30 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
  });
}
