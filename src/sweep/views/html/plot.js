// What all charts share: axes, dots, the winner's star, hovering and clicks.

const MOST_DOTS = 1000;
const TOOLBAR = 26; // pixels above a chart, so that plotly's buttons cover none of it
const TOUCH = matchMedia("(pointer: coarse), (max-width: 600px)");

/** The first tenth, and the rest evenly thinned. */
function sample(trials, most) {
  if (trials.length <= most) return trials;
  const kept = most / 10;
  const stride = (trials.length - kept) / (most - kept);
  return Array.from({ length: most }, (_, i) =>
    trials[i < kept ? i : kept + Math.floor((i - kept) * stride)]);
}

const sampleNote = (trials, most) => trials.length > most &&
  `Of ${trialsText(trials.length)}, the best ${most / 10} are drawn and ` +
  `${countText(most - most / 10)} others, evenly spread by rank.`;

function emptyNote({ trials, bad, metric }) {
  if (data.trials.length && !trials.length) return "No trial passes the filter.";
  return bad.length && bad.length === trials.length ?
    `The trials here ended badly, so their ${data.metrics[metric]} does not count.` :
    `No trial here has a value of ${data.metrics[metric]}.`;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return [...groups];
}

const extent = (values) => values.reduce(
  ([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

const axis = (title, more) => ({
  title: { text: wrapped(title, 36), standoff: 8 }, gridcolor: "#edf0f4",
  linecolor: "#c9d0d9", zeroline: false, automargin: true, exponentformat: "e", ...more,
});

/** Plotly's own ticks on a log axis are bare digits between the powers of ten. */
const LOG = { type: "log", minorloglabels: "complete", nticks: 4 };

/**
 * A narrow chart has room for powers of ten only, which plotly picks at 0.7 decades a tick or more.
 * Their spacing is left to it, so that it finds other labels after a zoom.
 */
function logAxis(values) {
  const [low, high] = extent(values);
  return { ...LOG, nticks: Math.min(Math.max(Math.floor(Math.log10(high / low) / 0.7) || 0, 3), 7) };
}

const metricAxis = ({ metric, log }, more) =>
  axis(data.metrics[metric], { ...(log ? LOG : { type: "linear" }), ...more });

function timeUnit(seconds) {
  return seconds > 3 * 3600 ? ["hours", 3600] : seconds > 180 ? ["minutes", 60] : ["seconds", 1];
}

/** Empty a chart, and say why. */
function leaveOut(id, why) {
  Plotly.purge(byId(id));
  byId(id).replaceChildren();
  note(id, why);
}

/** Draw a chart. Its zoom lasts for as long as `layout.uirevision` stays the same. */
async function draw(chart, traces, layout, config) {
  const fresh = !chart.data;
  for (const star of layout.annotations?.filter((each) => each.captureevents) ?? []) {
    if (layout.xaxis.type === "log") star.x = Math.log10(star.x);
    if (layout.yaxis.type === "log") star.y = Math.log10(star.y);
  }
  await Plotly.react(chart, traces, {
    width: chart.clientWidth, height: 280, showlegend: false, hovermode: "closest",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: NEUTRAL },
    ...layout, margin: { l: 50, r: 12, t: TOOLBAR, b: 40, ...layout.margin },
    ...(TOUCH.matches && { dragmode: false }), // a swipe is to scroll
  }, {
    displaylogo: false, showTips: false, displayModeBar: TOUCH.matches ? false : "hover",
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]], ...config,
  });
  if (fresh) {
    const open = (id) => data.byId.has(id) && select(data.byId.get(id));
    chart.on("plotly_click", ({ points: [point] }) => open(point.customdata));
    chart.on("plotly_clickannotation", ({ annotation }) => open(annotation.name));
    addTooltips(chart);
  }
  return fresh;
}

function dotTrace(view, trials, [xOf, yOf], marker, more) {
  return {
    mode: "markers", x: trials.map(xOf), y: trials.map(yOf), marker, hoverinfo: "none",
    hovertext: trials.map((t) => hoverText(t, view.metric)), customdata: trials.map((t) => t.id),
    ...more,
  };
}

/** A ring around the selected trial, if it is among these. */
function ringTrace(view, trials, place, more) {
  const { selected } = view;
  const ringed = trials.filter((t) => selected && (t === selected || t === pointOf(selected)));
  const marker = { symbol: "circle-open", size: 22, color: SELECTED, line: { width: 3 } };
  return dotTrace(view, ringed, place, marker, { name: "selected", hoverinfo: "skip", ...more });
}

/** The traces and the stars for trials at `place`, which gives each one's x and y. */
function dots(view, trials, place, outlined = false) {
  const special = (t) => is(t, "winner") || is(t, "front") || t === view.selected;
  const drawn = [...new Set([...sample(trials, MOST_DOTS), ...trials.filter(special)])].reverse();
  const size = drawn.length > 300 ? 4 : 7;
  const look = (t) => `${is(t, "front") ? bestColour(t.sweep) : colourOf(t)} ` +
    (is(t, "infeasible") ? "circle-open" : is(t, "front") ? "diamond" : "circle");
  const traces = groupBy(drawn, look).map(([key, group]) => {
    const [color, symbol] = key.split(" ");
    const line = symbol === "circle-open" ? { width: 1.5 } : { color: "white", width: +outlined };
    const errors = group.map((t) => t.errors?.[view.metric] ?? 0);
    const bars = !outlined && errors.some(Boolean) &&
      { error_y: { array: errors, color, thickness: 1, width: 0 } };
    const marker = { color, symbol, line, size: symbol === "diamond" ? 9 : size, opacity: 0.85 };
    return dotTrace(view, group, place, marker, bars);
  });
  // As an annotation, a star lies above the dots for the pointer too.
  const stars = drawn.filter((t) => is(t, "winner")).map((t) => ({
    name: t.id, x: place[0](t), y: place[1](t), text: "★", showarrow: false, borderpad: 0,
    font: { size: 20, color: bestColour(t.sweep), shadow: "0 0 2px white" },
    captureevents: true, tooltip: hoverText(t, view.metric), xanchor: "center", yanchor: "middle",
  }));
  return { traces: [...traces, ringTrace(view, trials, place)], stars };
}

/** Crosses for trials that ended badly. */
function crosses(view, trials, place, more) {
  const [size, width] = trials.length > 100 ? [4, 1] : [7, 1.6];
  const traces = groupBy(sample(trials, MOST_DOTS / 4), colourOf).map(([color, group]) =>
    dotTrace(view, group, place, { symbol: "x-thin", size, line: { color, width } },
      { name: "bad", ...more }));
  return trials.length ? [...traces, ringTrace(view, trials, place, more)] : [];
}
