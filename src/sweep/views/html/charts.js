// The charts of metrics: over time, by step, and one against another.

const MOST_CURVES = 300;

/** The line of a sweep's best value so far. */
function recordTrace({ points, metric }, sweep, xOf, end) {
  const records = [];
  const own = points.filter((t) => t.sweep === sweep && t.contends);
  for (const trial of own.sort((a, b) => xOf(a) - xOf(b))) {
    if (!records.length || loss(trial, metric) < loss(records.at(-1), metric)) records.push(trial);
  }
  return {
    name: "best so far", mode: "lines", hoverinfo: "skip",
    line: { color: bestColour(sweep), width: 2, shape: "hv" },
    x: [...records.map(xOf), end],
    y: [...records, ...records.slice(-1)].map((t) => valueOf(t, metric)),
  };
}

function drawHistory(view) {
  const points = view.points.filter((t) => t.scoredAt !== null);
  if (!points.length) return leaveOut("history", emptyNote(view));
  const [time, scale] = timeUnit(Math.max(...data.sweeps.map((sweep) => sweep.timeline.end)));
  const [unit, xOf, endOf] = PROGRESS[view.by] === "time" ?
    [time, (t) => t.scoredAt / scale, (sweep) => sweep.timeline.end / scale] :
    ["trial", (t) => t.number, (sweep) => sweep.trials.length - 1];
  const lines = objectives().includes(view.metric) ?
    data.sweeps.map((sweep) => recordTrace(view, sweep, xOf, endOf(sweep))) : [];
  note("history", points.some((t) => t.means) ?
    `A dot is a point's mean, with its standard error${data.several ? "" : "; grey ones lack some repeats"}.` :
    "A dot is a trial.",
  lines.length && "The line is the best so far.", sampleNote(points, MOST_DOTS));
  const { traces, stars } = dots(view, points, [xOf, (t) => valueOf(t, view.metric)]);
  return draw(byId("history"), [...lines, ...traces], {
    xaxis: axis(unit, { rangemode: "tozero" }), yaxis: metricAxis(view), annotations: stars,
    uirevision: `${view.metric} ${view.log} ${unit}`,
  });
}

const hasCurve = (trial, metric) => trial?.curves[metric]?.[1].some((value) => value !== null);

/** Keep the items at a curve's last finite value, and at those that no line reaches. */
function curveEnds(items, values) {
  const finite = (i) => (values[i] ?? null) !== null;
  const last = values.findLastIndex((value) => value !== null);
  return items.filter((_, i) => i === last || (finite(i) && !finite(i - 1) && !finite(i + 1)));
}

/** Many curves as one trace, which draws far faster than a trace each. */
function curveTraces(trials, metric, color, width, name) {
  const trace = (mode, pick) => {
    const joined = (itemsOf) =>
      trials.flatMap((t) => [...pick(itemsOf(t, ...t.curves[metric]), t.curves[metric][1]), null]);
    return {
      mode, name, showlegend: mode === "lines", hoverinfo: "none", opacity: width > 1.5 ? 1 : 0.7,
      line: { color, width }, marker: { color, size: 3 + 1.5 * width },
      x: joined((_, steps) => steps), y: joined((_, __, values) => values),
      customdata: joined((t, steps) => steps.map(() => t.id)),
      hovertext: joined((t, steps, values) =>
        steps.map((step, i) => `${trialName(t)}, step ${step}: ${numberText(values[i])}`)),
    };
  };
  return trials.length ? [trace("lines", (all) => all), trace("markers", curveEnds)] : [];
}

function curveLayout(view, trials) {
  const [, last] = extent(trials.map((t) => t.steps));
  const rungs = data.several ? [] : data.sweeps[0].rungs.filter((step) => step <= last);
  return {
    xaxis: axis("step", last <= 12 ? { dtick: 1 } : {}), yaxis: metricAxis(view),
    uirevision: `${view.metric} ${view.log}`,
    shapes: rungs.map((step) => ({
      type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, layer: "below",
      line: { color: NEUTRAL, width: 1, dash: "dot" },
    })),
  };
}

function drawCurves(view) {
  const { metric, selected } = view;
  const trials = view.trials.filter((t) => hasCurve(t, metric));
  const missing = view.trials.filter((t) => !t.curves[metric]).length;
  const lack = missing && `The page has no room for this curve of ${trialsText(missing)}.`;
  if (!trials.length) {
    return leaveOut("curves", lack ||
      (view.points.length ? `${data.metrics[metric]} was not logged by step.` : emptyNote(view)));
  }
  const layout = curveLayout(view, trials);
  note("curves", "A line is a trial.",
    layout.shapes.length && "Dotted lines are the rungs, where trials are pruned.",
    sampleNote(trials, MOST_CURVES), lack);
  return draw(byId("curves"), [
    ...groupBy(sample(trials, MOST_CURVES).toReversed(), colourOf)
      .flatMap(([colour, group]) => curveTraces(group, metric, colour, 1.2)),
    ...trials.filter((t) => is(t, "winner"))
      .flatMap((t) => curveTraces([t], metric, bestColour(t.sweep), 3)),
    ...curveTraces(trials.filter((t) => t === selected), metric, SELECTED, 3.5, "selected"),
  ], { ...layout, height: 310 });
}

function drawFront(view) {
  const { name, of } = quantities()[view.against];
  const points = view.points.filter((t) => of(t) !== null);
  if (!points.length) {
    return leaveOut("front", view.points.length ? "No trial here has both values." : emptyNote(view));
  }
  const place = [of, (t) => valueOf(t, view.metric)];
  const front = points.filter((t) => is(t, "front")).sort((a, b) => of(a) - of(b));
  // Only in the plane of all its objectives is a front a line.
  const inPlane = ({ objectives }) => objectives.length === 2 && view.metric !== view.against &&
    objectives.every(([metric]) => metric === view.metric || metric === view.against);
  const lines = groupBy(front, (t) => t.sweep).filter(([sweep]) => inPlane(sweep))
    .map(([sweep, group]) => ({
      name: "front", mode: "lines", x: group.map(place[0]), y: group.map(place[1]),
      hoverinfo: "skip", line: {
        color: bestColour(sweep), width: 1.5,
        shape: directionOf(view.against) === "min" ? "hv" : "vh",
      },
    }));
  note("front", front.length ? "Diamonds are the front: no trial beats one on every objective." :
    "A trial's metrics are those at its score's step, or after training.",
  points.some((t) => is(t, "infeasible")) && "Hollow dots break a constraint.",
  sampleNote(points, MOST_DOTS));
  const [low, high] = extent(points.map(of));
  const { traces, stars } = dots(view, points, place);
  return draw(byId("front"), [...lines, ...traces], {
    xaxis: axis(name, low > 0 && high / low > 50 ? logAxis([low, high]) : { type: "linear" }),
    yaxis: metricAxis(view), annotations: stars,
    uirevision: `${view.metric} ${view.log} ${name}`,
  });
}
