// How much of the trials' order each parameter explains. It is worked out here, to follow the
// filter and the metric.

const FEWEST_FOR_IMPORTANCE = 10;

/** Each value's rank, from 0 to 1. Equal values share one. */
function unitRanks(values) {
  const [first, last] = [new Map(), new Map()];
  for (const [at, value] of values.toSorted((a, b) => a - b).entries()) {
    if (!first.has(value)) first.set(value, at);
    last.set(value, at);
  }
  return values.map((value) => (first.get(value) + last.get(value) + 1) / (2 * values.length));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Sort trials' indices into groups of like values of a parameter. */
function bins(trials, i) {
  const users = [...trials.keys()].filter((k) => uses(i)(trials[k]));
  const positions = users.map((k) => trials[k].positions[i]);
  const count = Math.min(Math.max(Math.round(Math.sqrt(users.length) / 1.5), 2), 10);
  const { ticks, ordered } = data.axes[i];
  const keys = ticks && (!ordered || ticks.length <= count) ? positions :
    unitRanks(positions).map((rank) => Math.floor(rank * count));
  return groupBy(users.keys(), (at) => keys[at]).map(([, group]) => group.map((at) => users[at]));
}

/**
 * Give each parameter's share of the variance in rank, or zeros on too few trials.
 *
 * One step function a parameter is fitted, all together, so that a parameter gets little credit
 * for having moved along with another. What it would explain of mere noise is taken off.
 */
function importance(points, metric) {
  const trials = points.filter((t) => t.status !== "running");
  const left = unitRanks(trials.map((t) => standingOf(t, metric))).map((rank) => rank - 0.5);
  const total = sum(left.map((x) => x * x));
  if (trials.length < FEWEST_FOR_IMPORTANCE || !total) return data.axes.map(() => 0);
  const groups = data.axes.map((_, i) => bins(trials, i));
  const steps = groups.map((each) => each.map(() => 0));
  for (let pass = 0; pass < 20; pass++) {
    for (const [i, each] of groups.entries()) {
      const sums = each.map((group, g) => sum(group.map((k) => left[k] + steps[i][g])));
      const mean = sum(sums) / sum(each.map((group) => group.length));
      for (const [g, group] of each.entries()) {
        // Small steps, or the first parameter would take what several could explain.
        const change = ((sums[g] - mean * group.length) / (group.length + 1) - steps[i][g]) / 3;
        steps[i][g] += change;
        for (const k of group) left[k] -= change;
      }
    }
  }
  const freedoms = groups.map((each) => Math.max(each.length - 1, 0));
  const noise = sum(left.map((x) => x * x)) / Math.max(trials.length - sum(freedoms), 2);
  return groups.map((each, i) => Math.max(
    sum(each.map((group, g) => group.length * steps[i][g] ** 2)) - freedoms[i] * noise, 0) / total);
}

function drawImportance({ shares, points, metric }) {
  const most = Math.max(...shares);
  const rows = data.axes.map(({ name }, i) => [name, shares[i]]).sort((a, b) => b[1] - a[1]);
  byId("importance").replaceChildren(...(most > 0 ? rows : []).flatMap(([name, share]) => {
    const bar = element("span", [], { className: "bar" });
    bar.style.width = `calc((100% - 50px) * ${share / most})`;
    return [element("span", breakable(name)), element("span", [bar, `${Math.round(100 * share)}%`])];
  }));
  note("importance", most > 0 ?
    `The share of the variance in the trials' ranks by ${data.metrics[metric]} that each ` +
    "parameter explains. The rest is noise, or lies in combinations." :
    "It takes ten trials whose values differ by more than noise to tell.",
  most > 0 && points.length < 50 && "With so few trials it is a rough guide.");
}
