// The charts of parameters: each alone, two together, and all side by side.

const SHADES = ["#08306b", "#2171b5", "#6baed6", "#bdd7e7", "#e4ecf5"]; // from the first rank down
const GRID = 36;
const ABSENT = -0.1; // where a line passes an axis on which its trial has no value

/** Moves a trial a little off its tick, always by the same amount, so that dots do not pile up. */
const jitter = (trial, i = 0) => (((trial.number * [0.618034, 0.754878][i % 2]) % 1) - 0.5) * 0.4;
const uses = (...indices) => (trial) => indices.every((i) => trial.positions[i] !== null);
const positionOn = (i, turn) => (t) => t.positions[i] + (data.axes[i].ticks ? jitter(t, turn) : 0);

function parameterAxis(i, title) {
  const { log, ticks } = data.axes[i];
  if (!ticks) {
    const used = data.trials.filter(uses(i)).map((t) => t.positions[i]);
    return axis(title, log ? logAxis(used) : { type: "linear" });
  }
  return axis(title, {
    type: "linear", tickvals: [...ticks.keys()], range: [-0.5, ticks.length - 0.5], showgrid: false,
    ticktext: ticks.map((tick) => (ticks.length > 4 ? literal(clip(tick, 22)) : wrapped(tick, 14))),
  });
}

/** Map a parameter's positions to [0, 1] and back. */
function unitScale(i) {
  const { log, ticks } = data.axes[i];
  const [forth, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = ticks ? [-0.5, ticks.length - 0.5] :
    extent(data.trials.filter(uses(i)).map((t) => forth(t.positions[i])));
  return {
    to: (position) => (high > low ? (forth(position) - low) / (high - low) : 0.5),
    from: (unit) => back(low + unit * (high - low)),
  };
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
      height: 220, margin: { l: 50, r: 12, t: 8, b: 28 }, annotations: stars,
      uirevision: `${view.metric} ${view.log} ${name}`, xaxis: parameterAxis(i, ""),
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

/** Colour the plane by the ranks of the trials near each spot. Ranks, as outliers would hide all. */
function surface(trials, metric, indices) {
  const sorted = trials.toSorted((a, b) => valueOf(a, metric) - valueOf(b, metric));
  const values = sorted.map((t) => valueOf(t, metric));
  const ranks = unitRanks(values);
  const reach = 0.012 + 0.3 / trials.length;
  const [across, up] = indices.map((i) => {
    const { to, from } = unitScale(i);
    const { ticks, ordered } = data.axes[i];
    const units = Array.from({ length: GRID }, (_, k) => -0.03 + (1.06 * k) / (GRID - 1));
    // Choices with no order say nothing of each other.
    const gap = (unit, at) => (ticks && !ordered ?
      (Math.abs(from(Math.min(Math.max(unit, 0), 1)) - at) <= 0.5 ? 0 : Infinity) : unit - to(at));
    return {
      positions: units.map(from),
      squares: units.map((unit) => sorted.map((t) => gap(unit, t.positions[i]) ** 2)),
    };
  });
  const z = up.squares.map((dy) => across.squares.map((dx) => {
    let [sum, weights, nearest] = [0, 0, Infinity];
    for (let k = 0; k < ranks.length; k++) {
      const weight = 1 / (dx[k] + dy[k] + reach) ** 3;
      sum += weight * ranks[k];
      weights += weight;
      nearest = Math.min(nearest, dx[k] + dy[k]);
    }
    return nearest < 0.09 ? sum / weights : null;
  }));
  const marks = [0, 0.25, 0.5, 0.75, 1];
  return {
    type: "contour", x: across.positions, y: up.positions, z, zmin: 0, zmax: 1, hoverinfo: "skip",
    connectgaps: false, autocontour: false, contours: { start: 0.1, end: 0.9, size: 0.1 },
    line: { color: "white", width: 0.5 }, reversescale: directionOf(metric) !== "min",
    colorscale: [[0, "#f7b733"], [0.45, "#fcebc0"], [1, "#dbe1ea"]],
    colorbar: {
      thickness: 10, outlinewidth: 0, xpad: 4, ypad: 0, tickvals: marks,
      ticktext: marks.map((mark) => numberText(values[Math.round(mark * (values.length - 1))], 3)),
    },
  };
}

function drawContour(view) {
  const { x, y, metric } = view;
  if (data.axes.length < 2) return leaveOut("contour", "It takes two parameters.");
  if (x === y) return leaveOut("contour", "Choose two different parameters.");
  const [points, bad] = [view.points.filter(uses(x, y)), view.bad.filter(uses(x, y))];
  if (!points.length && !bad.length) {
    return leaveOut("contour", view.points.length ? "No trial here has both." : emptyNote(view));
  }
  const varied = [x, y].every((i) =>
    data.axes[i].ticks || new Set(points.map((t) => t.positions[i])).size > 1);
  const coloured = points.length >= 4 && varied;
  note("contour", coloured ?
    `Colour is ${data.metrics[metric]}, smoothed over the trials nearby; white is untried.` :
    "Too few trials for a contour.", bad.length && "Crosses ended badly.");
  const place = [positionOn(x, 0), positionOn(y, 1)];
  const { traces, stars } = dots(view, points, place, true);
  const spread = points.filter((_, i) => i % Math.ceil(points.length / MOST_DOTS) === 0);
  return draw(byId("contour"), [
    ...(coloured ? [surface(spread, metric, [x, y])] : []), ...traces, ...crosses(view, bad, place),
  ], {
    xaxis: parameterAxis(x, data.axes[x].name), yaxis: parameterAxis(y, data.axes[y].name),
    annotations: stars, uirevision: `${x} ${y}`,
  });
}

/** The axes of the parallel coordinates: where a trial lies on each, and the terms for a range. */
function parallelAxes({ points, metric, log }) {
  const numeric = (name, to, from, of) => ({
    name, of: (t) => (of(t) === null ? null : to(of(t))),
    ticks: [0, 0.25, 0.5, 0.75, 1].map((unit) => [unit, numberText(from(unit), 3)]),
    terms: (low, high) => [low > 0 && `${quoted(name)}>=${numberText(from(low), 3)}`,
      high < 1 && `${quoted(name)}<=${numberText(from(high), 3)}`],
  });
  const parameters = data.axes.flatMap(({ name, ticks }, i) => {
    const { to, from } = unitScale(i);
    if (!data.trials.some(uses(i))) return [];
    if (!ticks) return [numeric(name, to, from, (t) => t.positions[i])];
    const within = (low, high) => ticks.filter((_, at) => low <= to(at) && to(at) <= high);
    return [{
      name, of: (t) => (uses(i)(t) ? to(t.positions[i] + jitter(t) / 4) : null),
      ticks: ticks.map((tick, at) => [to(at), tick])
        .filter((_, at) => at % Math.ceil(ticks.length / 14) === 0),
      terms: (...range) =>
        [within(...range).length && `${quoted(name)}=${within(...range).map(quoted).join(",")}`],
    }];
  });
  const [forth, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = extent(points.map((t) => forth(valueOf(t, metric))));
  return [...parameters, numeric(data.metrics[metric],
    (value) => (high > low ? (forth(value) - low) / (high - low) : 0.5),
    (unit) => back(low + unit * (high - low)), (t) => (is(t, "bad") ? null : valueOf(t, metric)))];
}

/** Sort from the best value down, or from the highest where no direction is known. */
const byValue = (trials, metric) => trials.toSorted((a, b) =>
  (directionOf(metric) ? 1 : -1) * (loss(a, metric) - loss(b, metric)));

async function drawParallel(view) {
  const { metric, points, selected } = view;
  if (!data.axes.length) return leaveOut("parallel", "This sweep has no parameters.");
  if (!points.length) return leaveOut("parallel", emptyNote(view));
  const axes = parallelAxes(view);
  const lines = (trials, color, width, name) => {
    const joined = (of) =>
      trials.flatMap((t) => [...axes.map((each, x) => of(t, x, each.of(t) ?? ABSENT)), null]);
    return {
      name, mode: "lines", line: { color, width }, opacity: width > 1.5 ? 1 : 0.7, hoverinfo: "text",
      x: joined((_, x) => x), y: joined((_, __, y) => y), customdata: joined((t) => t.id),
      text: joined((t) => `${literal(trialName(t))}: ${meanText(t, metric)}`),
    };
  };
  const drawn = byValue(sample(points, MOST_CURVES), metric);
  const shade = (t) => SHADES[Math.floor(SHADES.length * (drawn.indexOf(t) / drawn.length) ** 0.6)];
  note("parallel", `A line is a trial, the darker the ${directionOf(metric) ? "better" : "higher"}.`,
    view.bad.length && "Red ones ended badly.", !TOUCH.matches && "Drag along an axis to filter.",
    sampleNote(points, MOST_CURVES));
  const chart = byId("parallel");
  chart.style.minWidth = `${105 * axes.length}px`;
  const titles = axes.map(({ name }) => wrapped(name, Math.floor(chart.clientWidth / axes.length / 7.5)));
  const label = { showarrow: false, font: { size: 11 }, borderpad: 0, bgcolor: "#ffffffcc" };
  const top = 12 + 15 * Math.max(...titles.map((title) => title.split("<br>").length));
  const all = [...points, ...view.bad];
  const gaps = axes.map((each) => (all.some((t) => each.of(t) === null) ? [[ABSENT, "none"]] : []));
  const ringed = all.filter((t) => selected && t === pointOf(selected));
  chart.axes = axes;
  const fresh = await draw(chart, [
    lines(sample(view.bad, MOST_CURVES / 3), "#f0b1ac", 1, "bad"),
    ...groupBy(drawn, shade).reverse().map(([colour, group]) => lines(group, colour, 1.2)),
    lines(points.filter((t) => is(t, "winner")), BEST, 3), lines(ringed, SELECTED, 3.5, "selected"),
  ], {
    height: 290 + top, margin: { l: 0, r: 0, t: top, b: 4 }, dragmode: "select", selections: [],
    selectdirection: "d", xaxis: { visible: false, range: [-0.5, axes.length - 0.45] },
    yaxis: { visible: false, range: [(gaps.flat().length ? ABSENT : 0) - 0.04, 1.04] },
    shapes: axes.map((_, x) =>
      ({ type: "line", x0: x, x1: x, y0: 0, y1: 1, line: { color: "#5d6877", width: 1 } })),
    annotations: axes.flatMap(({ ticks }, x) => [
      { ...label, x, y: 1, yref: "paper", yanchor: "bottom", text: titles[x], font: { size: 12 } },
      ...[...ticks, ...gaps[x]].map(([y, text]) =>
        ({ ...label, x, y, xanchor: "left", xshift: 3, text: literal(clip(text, 14)) })),
    ]),
  });
  if (fresh) {
    chart.on("plotly_selected", (dragged) => {
      if (!dragged?.range) return;
      const { x, y } = dragged.range;
      const terms = chart.axes[Math.round((x[0] + x[1]) / 2)]?.terms(...extent(y)) ?? [];
      setState({ filter: [state().filter, ...terms].filter(Boolean).join(" "), page: "" });
    });
  }
}
