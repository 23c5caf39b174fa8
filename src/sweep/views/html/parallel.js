// The parallel coordinates: all parameters and the metric side by side.

const SHADES = ["#08306b", "#2171b5", "#6baed6", "#bdd7e7", "#e4ecf5"]; // from the first rank down
const ABSENT = -0.1; // where a line passes an axis on which its trial has no value

/** An axis has a trial's place on it, its ticks, and the filter's terms for a part of it. */
function numericAxis(name, { to, from }, of) {
  const text = (unit) => numberText(from(unit), digitsFor(from(0), from(1)));
  return {
    name, of: (t) => (of(t) === null ? null : to(of(t))),
    ticks: (from(0) < from(1) ? [0, 0.25, 0.5, 0.75, 1] : [0.5]).map((unit) => [unit, text(unit)]),
    terms: (low, high) => [low > 0 && `${quoted(name)}>=${text(low)}`,
      high < 1 && `${quoted(name)}<=${text(high)}`].filter(Boolean),
  };
}

function choiceAxis(i, { to }) {
  const { name, ticks } = data.axes[i];
  return {
    name, of: (t) => (uses(i)(t) ? to(t.positions[i] + jitter(t) / 4) : null),
    ticks: ticks.map((tick, at) => [to(at), tick]).filter((_, at) => at % Math.ceil(ticks.length / 14) === 0),
    terms(low, high) {
      const within = ticks.filter((_, at) => low <= to(at) && to(at) <= high);
      return within.length ? [`${quoted(name)}=${within.map(quoted).join(",")}`] : [];
    },
  };
}

/** The axes span all trials, whatever the filter, so that a second drag can choose another part. */
function parallelAxes({ metric, log }) {
  const parameters = data.axes.flatMap(({ name, ticks }, i) => {
    if (!data.trials.some(uses(i))) return [];
    const scale = parameterScale(i, data.trials);
    return ticks ? choiceAxis(i, scale) : numericAxis(name, scale, (t) => t.positions[i]);
  });
  const of = (t) => (is(t, "bad") || is(pointOf(t), "bad") ? null : valueOf(t, metric));
  const values = data.trials.map(of).filter((value) => value !== null);
  const name = data.trials.some((t) => t.means) ? meanTitle(data.metrics[metric]) : data.metrics[metric];
  return [...parameters, ...(values.length ? [numericAxis(name, unitScale(values, log), of)] : [])];
}

/** Sort from the best value down, or from the highest where no direction is known. */
const byValue = (trials, metric) => trials.toSorted((a, b) =>
  (directionOf(metric) ? 1 : -1) * (loss(a, metric) - loss(b, metric)));

/** A drag along an axis takes the place of what the filter said of that axis. */
function filterByDrag(axes, { x, y }) {
  const dragged = axes[Math.round((x[0] + x[1]) / 2)];
  if (!dragged) return;
  const filter = replaceTerms(state().filter ?? "", dragged.name, dragged.terms(...extent(y)));
  if (filter === (state().filter ?? "")) render(); // which clears the box that was dragged
  else setState({ filter, page: "" });
}

async function drawParallel(view) {
  const { metric, points, bad, selected } = view;
  if (!data.axes.length) return leaveOut("parallel", "This sweep has no parameters.");
  if (!points.length && !bad.length) return leaveOut("parallel", emptyNote(view));
  const axes = parallelAxes(view);
  const lines = (trials, color, width, more) => {
    const joined = (of) =>
      trials.flatMap((t) => [...axes.map((each, x) => of(t, x, each.of(t) ?? ABSENT)), null]);
    return {
      mode: "lines", line: { color, width }, opacity: width > 1.5 ? 1 : 0.7, hoverinfo: "none",
      x: joined((_, x) => x), y: joined((_, __, y) => y), customdata: joined((t) => t.id),
      hovertext: joined((t) => `${trialName(t)}: ${is(t, "bad") ? endingOf(t) : meanText(t, metric)}`),
      ...more,
    };
  };
  const drawn = byValue(sample(points, MOST_CURVES), metric);
  const shade = (t) => (data.several ? t.sweep.colour :
    SHADES[Math.floor(SHADES.length * (drawn.indexOf(t) / drawn.length) ** 0.6)]);
  note("parallel", data.several || !points.length ? "A line is a trial." :
    `A line is a trial, the darker the ${directionOf(metric) ? "better" : "higher"}.`,
  bad.length && "Those that ended badly are dotted.", !TOUCH.matches && "Drag along an axis to filter.",
  sampleNote(points, MOST_CURVES));
  const chart = byId("parallel");
  chart.style.minWidth = `${105 * axes.length}px`;
  const titles = axes.map(({ name }) => wrapped(name, Math.floor(chart.clientWidth / axes.length / 7.5)));
  const label = { showarrow: false, font: { size: 11 }, borderpad: 0, bgcolor: "#ffffffcc" };
  const top = TOOLBAR + 15 * Math.max(...titles.map((title) => title.split("<br>").length));
  const all = [...points, ...bad];
  const gaps = axes.map((each) => (data.trials.some((t) => each.of(t) === null) ? [[ABSENT, "none"]] : []));
  const ringed = all.filter((t) => selected && t === (is(selected, "bad") ? selected : pointOf(selected)));
  chart.axes = axes;
  const fresh = await draw(chart, [
    ...groupBy(sample(bad, MOST_CURVES / 3), colourOf).map(([color, group]) => lines(group, color, 1,
      { name: "bad", line: { color, width: 1, dash: "dot" }, opacity: points.length ? 0.5 : 1 })),
    ...groupBy(drawn, shade).reverse().map(([colour, group]) => lines(group, colour, 1.2)),
    ...points.filter((t) => is(t, "winner")).map((t) => lines([t], bestColour(t.sweep), 3)),
    lines(ringed, SELECTED, 3.5, { name: "selected" }),
  ], {
    height: 290 + top, margin: { l: 0, r: 0, t: top, b: 4 }, dragmode: "select", selections: [],
    selectdirection: "d", xaxis: { visible: false, range: [-0.5, axes.length - 0.45] },
    yaxis: { visible: false, range: [(gaps.flat().length ? ABSENT : 0) - 0.04, 1.04] },
    shapes: axes.map((_, x) =>
      ({ type: "line", x0: x, x1: x, y0: 0, y1: 1, line: { color: NEUTRAL, width: 1 } })),
    annotations: axes.flatMap(({ ticks }, x) => [
      { ...label, x, y: 1, yref: "paper", yanchor: "bottom", text: titles[x], font: { size: 12 } },
      ...[...ticks, ...gaps[x]].map(([y, text]) =>
        ({ ...label, x, y, xanchor: "left", xshift: 3, text: literal(clip(text, 14)) })),
    ]),
  });
  if (fresh) chart.on("plotly_selected", (box) => box?.range && filterByDrag(chart.axes, box.range));
}
