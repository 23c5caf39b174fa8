// The timeline: a lane for each GPU or slot, grouped by node.

const MOST_BARS = 2500;
const IDLE = "#fdeceb";
const OVERHEADS = { start: "#f2d17c", checkpoints: "#12a5b0", "waits for a verdict": "#1c2430" };
const STRIP = 0.25; // of a row's height, under its bars

/** The bars within a time window. If they are too many, those a pixel or less apart are joined. */
function visibleBars(sweep, trials, from, to) {
  const rows = sweep.timeline.lanes.flatMap((lane, index) => lane.rows.map((row, part) => ({
    y: index + 0.8 * ((part + 0.5) / lane.rows.length - 0.5), width: 0.8 / lane.rows.length,
    bars: row.filter(([start, end, n]) => end >= from && start <= to && trials.has(sweep.trials[n])),
  })));
  const crowded = rows.reduce((sum, row) => sum + row.bars.length, 0) > MOST_BARS;
  const bars = [];
  for (const { y, width, bars: row } of rows) {
    let last = null;
    for (const [started, end, number, paused, spent] of row) {
      const start = Math.max(started - (spent[0] ?? 0), last?.end ?? 0); // since it had its slot
      if (crowded && last && start - last.end < (to - from) / 1200) {
        Object.assign(last, { end, count: last.count + 1, idle: last.idle + start - last.end });
      } else {
        const trial = sweep.trials[number];
        last = { y, width, start, end, count: 1, idle: 0, paused, spent, trial };
        bars.push(last);
      }
    }
  }
  return { bars, crowded };
}

function barTrace(bars, scale, more) {
  return {
    type: "bar", orientation: "h", y: bars.map((b) => b.y), width: bars.map((b) => b.width),
    base: bars.map((b) => b.start / scale),
    x: bars.map((b) => (b.end - b.start) / scale), ...more,
  };
}

/** The upper part of each bar, which leaves room for its strip. */
const bodies = (bars) => bars.map((b) => (b.count > 1 || !b.spent.length ? b :
  { ...b, y: b.y - b.width * STRIP / 2, width: b.width * (1 - STRIP) }));

/** Under each bar: its start, and at its end the sums of its checkpoints and of its waits. */
function overheadTraces(bars, scale) {
  const strips = bars.filter((b) => b.count === 1 && b.spent.length).map(({ y, width, start, end, spent }) => {
    const [, , starts, checkpoints, verdicts] = spent;
    const strip = (from, to) => ({
      y: y + width * (1 - STRIP) / 2, width: width * STRIP,
      start: Math.max(from, start), end: Math.min(Math.max(to, start), end),
    });
    return [strip(start, start + starts), strip(end - verdicts - checkpoints, end - verdicts),
      strip(end - verdicts, end)];
  });
  return Object.entries(OVERHEADS).map(([name, color], i) => barTrace(strips.map((each) => each[i]),
    scale, { name, marker: { color, line: { width: 0 } }, hoverinfo: "skip" }));
}

function barText({ count, trial, paused, spent: [, busy, starts, checkpoints, verdicts] }, metric) {
  return count > 1 ? trialsText(count) : [
    hoverText(trial, metric),
    busy !== undefined &&
      `busy ${busy} s, start ${starts} s, checkpoints ${checkpoints} s, waits for a verdict ${verdicts} s`,
    paused && "paused at the end of this bar",
  ].filter(Boolean).join("\n");
}

/** What a bar is, and its colour. */
const barKind = ({ count, trial }) => (count > 1 ? ["several trials", "#51637a"] :
  is(trial, "winner") ? ["winner", BEST] : [statusText(trial.status), COLOURS[trial.status]]);

function drawTimelineKey(bars) {
  const strips = bars.some((b) => b.count === 1 && b.spent.length) ? Object.entries(OVERHEADS) : [];
  byId("timeline-key").replaceChildren(
    ...[...new Map(bars.map(barKind))].map(([name, colour]) => element("span", [mark("■", colour), name])),
    ...strips.map(([name, colour]) => element("span", [mark("▬", colour), name])));
}

/** Draw one sweep's timeline: that of the selected trial, or else of the best that is shown. */
async function drawTimeline(view) {
  const sweep = (view.selected ?? view.trials[0])?.sweep ?? data.sweeps[0];
  const { lanes, resumes, end, notes } = sweep.timeline;
  if (!lanes.some((lane) => lane.rows.length)) return leaveOut("timeline", "No trial has started.");
  const [unit, scale] = timeUnit(end);
  const [from, to] = state().time?.split(" ").map(Number) ?? [0, end];
  const shown = new Set(view.trials);
  const { bars, crowded } = visibleBars(sweep, shown, from, to);
  const chosen = visibleBars(sweep, new Set([view.selected].filter((t) => shown.has(t))), from, to);
  const all = sweep.trials.every((t) => shown.has(t));
  note("timeline", data.several && `This is ${sweep.name}. For another sweep, select one of its trials.`,
    `A bar is a trial; pink is idle time${all ? "" : ", or a trial that the filter hides"}.`,
    lanes.some(({ offered }) => sum(offered.map(([start, stop]) => stop - start)) < 0.97 * end) &&
      "In white time the sweep was starting or ending, or did not have the node.",
    bars.some((b) => b.spent.length) && "The strip under a bar adds up its overheads.",
    bars.some((b) => b.paused) && "A hatched bar ends in a pause.",
    resumes.length && "Dashed lines mark where the sweep was resumed.",
    crowded && "Close trials are joined, in bars that pale with idle time: zoom or filter.",
    ...notes);
  drawTimelineKey(bars);
  const chart = byId("timeline");

  const offered = lanes.flatMap((lane, y) =>
    lane.offered.map(([start, end]) => ({ y, width: 0.8, start, end })));
  const roomy = (b) => b.count === 1 && b.width > 0.3 && lanes.length <= 32 &&
    (Math.min(b.end, to) - Math.max(b.start, from)) / (to - from) * (chart.clientWidth - 160) >
    4 + 8 * String(b.trial.number).length;
  const numbered = bodies(bars.filter(roomy));
  // A trial that fails at once has a bar of no width, and shows by its outline.
  const outline = (b) => (b.count === 1 && is(b.trial, "bad") ? [barKind(b)[1], 1.5] :
    ["white", bars.length > 500 ? 0 : 0.5]);
  const traces = [
    barTrace(offered, scale, { marker: { color: IDLE, line: { width: 0 } }, hoverinfo: "skip" }),
    barTrace(bodies(bars), scale, {
      marker: {
        color: bars.map((b) => barKind(b)[1]),
        line: { color: bars.map((b) => outline(b)[0]), width: bars.map((b) => outline(b)[1]) },
        opacity: bars.map((b) => (b.idle ? 1 - b.idle / (b.end - b.start) : 1)),
      },
      customdata: bars.map((b) => (b.count > 1 ? null : b.trial.id)), hoverinfo: "none",
      hovertext: bars.map((b) => barText(b, view.metric)),
    }),
    barTrace(bodies(bars.filter((b) => b.paused && b.count === 1)), scale, {
      name: "paused", hoverinfo: "skip",
      marker: { pattern: { shape: "/", fgcolor: "white", bgcolor: "#0000", solidity: 0.15 } },
    }),
    ...overheadTraces(bars, scale),
    barTrace(chosen.bars, scale, {
      name: "selected", hoverinfo: "skip", marker: { color: "#0000", line: { color: SELECTED, width: 3 } },
    }),
    { // the last trace, so that nothing covers a number
      name: "numbers", mode: "text", hoverinfo: "skip", text: numbered.map((b) => String(b.trial.number)),
      x: numbered.map((b) => (Math.max(b.start, from) + Math.min(b.end, to)) / 2 / scale),
      y: numbered.map((b) => b.y), textfont: { size: 11, color: "#1c2430" },
    },
  ];

  const opensNode = (y) => y === 0 || lanes[y].node !== lanes[y - 1].node;
  const pitch = Math.max(5, Math.min(28, 900 / lanes.length));
  const labelled = lanes.map((_, y) => y).filter((y) => pitch >= 14 || opensNode(y));
  const label = (y) => (opensNode(y) ? `<b>${literal(clip(lanes[y].node, chart.clientWidth < 500 ? 10 : 32))}</b>  ` : "") +
    (pitch >= 14 ? `${literal(clip(lanes[y].unit, 16))} ` : "");
  const borders = labelled.filter((y) => y && opensNode(y)).map((y) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y - 0.5, y1: y - 0.5,
    line: { color: NEUTRAL, width: 1 },
  }));
  const resumed = resumes.map((time) => ({
    type: "line", yref: "paper", y0: 0, y1: 1, x0: time / scale, x1: time / scale,
    line: { color: "#1c2430", width: 1.5, dash: "dash" },
  }));

  chart.scale = scale;
  const fresh = await draw(chart, traces, {
    height: 68 + pitch * lanes.length, barmode: "overlay", shapes: [...borders, ...resumed],
    xaxis: axis(unit, { range: [from / scale, to / scale], showgrid: false }),
    yaxis: axis("", {
      tickvals: labelled, ticktext: labelled.map(label), range: [lanes.length - 0.5, -0.5],
      showgrid: false, fixedrange: true,
    }),
  }, { doubleClick: "autosize", modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]] });
  if (fresh) {
    // The zoom is part of the state, since it decides which bars are joined.
    chart.on("plotly_relayout", (change) => {
      const time = chart.layout.xaxis.range.map((each) => (each * chart.scale).toFixed(2)).join(" ");
      if (change["xaxis.autorange"]) setState({ time: "" });
      else if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) setState({ time });
    });
  }
}
