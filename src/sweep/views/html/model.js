// The data, and the reader's one state, from which every view is drawn.

const BEST = "#0a8554";
const SELECTED = "#7c3aed";
const NEUTRAL = "#5d6877";
const COLOURS = {
  pruned: "#9db0c7", completed: "#2f6fd0", running: "#e59a12", paused: "#b79a5b",
  interrupted: "#b79a5b", pending: "#c9d0d9", diverged: "#c2409a", timed_out: "#8a4b1d",
  failed: "#d9453a",
};
const SWEEP_COLOURS = ["#2f6fd0", "#e08214", "#c2409a", "#17a2b8", "#8a4b1d", "#6b8e23", "#08306b"];
const PAGE = 25;
const PROGRESS = ["time", "trial"];

let data;

function load(text) {
  data = JSON.parse(text);
  data.several = data.sweeps.length > 1;
  for (const [index, sweep] of data.sweeps.entries()) {
    sweep.colour = SWEEP_COLOURS[index % SWEEP_COLOURS.length];
    for (const [number, trial] of sweep.trials.entries()) {
      Object.assign(trial, { sweep, number, id: data.several ? `${index}.${number}` : `${number}` });
      trial.place = trial.attempts.at(-1)?.[2] ?? "";
      trial.values = data.axes.map(({ ticks }, i) => {
        const at = trial.positions[i];
        return at === null ? null : ticks ? ticks[at] : numberText(at, 4);
      });
    }
    for (const point of sweep.trials.filter((t) => t.runs && t.scoredAt !== null)) {
      point.scoredAt = Math.max(...point.runs.map((number) => sweep.trials[number].scoredAt));
    }
    sweep.runnerUp = sweep.trials[sweep.runnerUp];
    sweep.winner = sweep.trials[sweep.best];
    sweep.winner?.flags.push("winner");
  }
  data.trials = data.sweeps.flatMap((sweep) => sweep.trials);
  data.byId = new Map(data.trials.map((trial) => [trial.id, trial]));
  // Ranks say nothing across sweeps, and a score does.
  const [metric] = data.sweeps[0].objectives[0];
  const score = (t) => (is(t, "bad") ? null : loss(t, metric)) ?? Number.MAX_VALUE;
  const place = (t) => (t.rank && !data.several ? t.rank : score(t));
  data.trials.sort((a, b) => !a.rank - !b.rank || place(a) - place(b));
  data.trials.forEach((trial, order) => (trial.order = order));
}

const is = (trial, flag) => trial.flags.includes(flag);
const colourOf = (trial) => (data.several ? trial.sweep.colour :
  COLOURS[pointOf(trial).partial && trial.status === "completed" ? "pruned" : trial.status]);
const bestColour = (sweep) => (data.several ? sweep.colour : BEST);
const trialName = (trial) => `Trial ${trial.number}${data.several ? ` of ${trial.sweep.name}` : ""}`;
const endingOf = (trial) => (is(trial, "stopped") ? "stopped" : statusText(trial.status));
const statusLabel = (trial) => [endingOf(trial),
  ...["baseline", "added", "front", "infeasible"].filter((flag) => is(trial, flag))].join(", ");

/** "min" or "max", or null for a metric that is no objective and whose name does not tell. */
const directionOf = (metric) => data.directions[metric];
const objectives = () => data.sweeps.flatMap((sweep) => sweep.objectives.map(([metric]) => metric));

/** A trial's value of a metric. With repeats, its point's mean. */
const valueOf = (trial, metric) => (pointOf(trial).means ?? trial.metrics)[metric];

/** The value to rank and colour by. An easy fold must not make a point look best. */
const standingOf = (trial, metric) => pointOf(trial).levelled?.[metric] ?? valueOf(trial, metric);

const meanText = (trial, metric) => numberText(valueOf(trial, metric)) +
  (trial.errors?.[metric] ? ` ± ${numberText(trial.errors[metric], 2)}` : "");

function loss(trial, metric) {
  const value = standingOf(trial, metric);
  return value !== null && directionOf(metric) === "max" ? -value : value;
}

/** The state lives in the address, so Back, a reload and a link all restore it. */
const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function setState(changes, replace = false) {
  const entries = Object.entries({ ...state(), ...changes }).filter(([, value]) => value);
  const hash = `#${new URLSearchParams(entries)}`;
  if (hash === (location.hash || "#")) return;
  history[replace ? "replaceState" : "pushState"](null, "", hash);
  dispatchEvent(new Event("statechange"));
}

/** Select a trial. With no page asked for, the table turns to it. */
const select = (trial) => setState({ trial: trial.id, page: "" });

/** A log scale needs positive values, and helps where the worst dwarf the best. */
function scaleOf(metric) {
  let [low, high] = [Infinity, -Infinity];
  for (const trial of data.trials) {
    for (const value of [trial.metrics[metric], ...(trial.curves[metric]?.[1] ?? [])]) {
      if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  const possible = low > 0 && low < high;
  return { possible, helps: possible && directionOf(metric) !== "max" && high / low > 20 };
}

/** Work out from the state what the views are to show. */
function currentView() {
  const wanted = state();
  const pick = (names, name, otherwise) => (names.includes(name) ? names.indexOf(name) : otherwise);
  const metric = pick(data.metrics, wanted.metric, 0);
  const scale = scaleOf(metric);
  const { matches, remark } = parseFilter(wanted.filter ?? "");
  const trials = data.trials.filter(matches);
  const selected = data.byId.get(wanted.trial);
  // Of a point's repeats, one stands for all.
  const points = [...new Set(trials.filter((t) => !is(t, "bad")).map(pointOf))]
    .filter((t) => !is(t, "bad") && valueOf(t, metric) !== null).sort((a, b) => a.order - b.order);
  const shares = importance(points, metric);
  const keys = data.axes.map((axis) => axis.name);
  const [first, second] = [...keys.keys()].sort((a, b) => shares[b] - shares[a]);
  const x = pick(keys, wanted.x, first);
  return {
    wanted, metric, trials, selected, points, shares, remark, x,
    by: pick(PROGRESS, wanted.by, 0),
    y: pick(keys, wanted.y, x === second ? first : second),
    against: pick(quantities().map(({ name }) => name), wanted.against, usualRival(metric)),
    bad: trials.filter((t) => is(t, "bad")),
    canLog: scale.possible,
    log: scale.possible && (wanted.log ? wanted.log === "on" : scale.helps),
  };
}

const pointOf = (trial) => trial.sweep.trials[trial.point ?? trial.number];

const runsOf = (trial) => (pointOf(trial).runs ?? []).map((number) => trial.sweep.trials[number]);

/** Such as "fold 2". With several seeds for each fold, the repeat's number tells them apart. */
const repeatName = ({ fold, repeat }) =>
  [fold >= 0 && `fold ${fold}`, repeat !== fold && `repeat ${repeat}`].filter(Boolean).join(", ");

/** What can be plotted against a metric. */
const quantities = () => [
  ...data.metrics.map((name, metric) => ({ name, of: (t) => valueOf(t, metric) })),
  { name: "seconds of running", of: (t) => t.seconds },
];

/** Another objective, or else a constrained metric, or else any. */
const usualRival = (metric) =>
  [...data.sweeps[0].measured, ...quantities().keys()].find((each) => each !== metric);
