// The axes of parameters, and the chart of each parameter alone.

/** Moves a trial a little off its tick, always by the same amount, so that dots do not pile up. */
const jitter = (trial, i = 0) => (((trial.number * [0.618034, 0.754878][i % 2]) % 1) - 0.5) * 0.4;
const uses = (...indices) => (trial) => indices.every((i) => trial.positions[i] !== null);
const positionOn = (i, turn) => (t) => t.positions[i] + (data.axes[i].ticks ? jitter(t, turn) : 0);

const positionsOf = (trials, i) => trials.filter(uses(i)).map((t) => t.positions[i]);

function parameterAxis(i, title, trials) {
  const { log, ticks } = data.axes[i];
  if (!ticks) return axis(title, log ? logAxis(positionsOf(trials, i)) : { type: "linear" });
  return axis(title, {
    type: "linear", tickvals: [...ticks.keys()], range: [-0.5, ticks.length - 0.5], showgrid: false,
    ticktext: ticks.map((tick) => (ticks.length > 4 ? literal(clip(tick, 22)) : wrapped(tick, 14))),
  });
}

/** Map the range of some values to [0, 1] and back. */
function unitScale(values, log) {
  const [forth, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = extent(values.map((value) => forth(value)));
  return {
    to: (value) => (high > low ? (forth(value) - low) / (high - low) : 0.5),
    from: (unit) => back(low + unit * (high - low)),
  };
}

function parameterScale(i, trials) {
  const { log, ticks } = data.axes[i];
  return unitScale(ticks ? [-0.5, ticks.length - 0.5] : positionsOf(trials, i), log);
}

async function drawParameters(view, outdated) {
  const grid = byId("parameters");
  const count = view.points.length || view.bad.length ? data.axes.length : 0;
  for (const figure of [...grid.children].slice(count)) {
    Plotly.purge(figure.lastChild);
    figure.remove();
  }
  while (grid.children.length < count) {
    grid.append(element("figure", [element("figcaption"), element("div")]));
  }
  if (!count) {
    return note("parameters", data.axes.length ? emptyNote(view) : "This sweep has no parameters.");
  }
  const lacking = view.trials.filter((t) => !is(t, "bad") && t.metrics[view.metric] === null).length;
  note("parameters", view.points.some((t) => t.status === "pruned") &&
    "A pruned trial's value is from fewer steps.",
  view.bad.length && `Crosses above a chart are the ${trialsText(view.bad.length)} that ended badly.`,
  lacking && `Not drawn: ${trialsText(lacking)} with no value of ${data.metrics[view.metric]}.`,
  sampleNote(view.points, MOST_DOTS));
  for (const [i, { name }] of data.axes.entries()) {
    const [caption, chart] = grid.children[i].children;
    const [users, bad] = [view.points.filter(uses(i)), view.bad.filter(uses(i))];
    const having = view.trials.filter(uses(i)).length;
    const part = having < view.trials.length ? ` (in ${trialsText(having)})` : "";
    caption.replaceChildren(...breakable(name), part);
    const { traces, stars } = dots(view, users, [positionOn(i), (t) => valueOf(t, view.metric)]);
    const strip = crosses(view, bad, [positionOn(i), (t) => jitter(t, 1)], { yaxis: "y2" });
    await draw(chart, [...traces, ...strip], {
      height: 235, margin: { b: 28 }, annotations: stars,
      uirevision: `${view.metric} ${view.log} ${name}`, xaxis: parameterAxis(i, "", [...users, ...bad]),
      yaxis: metricAxis(view, { domain: [0, view.bad.length ? 0.85 : 1] }),
      yaxis2: { domain: [0.87, 1], range: [-0.5, 0.5], visible: false, fixedrange: true },
      shapes: view.bad.length ? [{
        type: "rect", xref: "paper", yref: "paper", x0: 0, x1: 1, y0: 0.87, y1: 1,
        fillcolor: "#fdf1f0", line: { width: 0 }, layer: "below",
      }] : [],
    });
    if (await outdated()) return;
  }
}
