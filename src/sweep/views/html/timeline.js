// The timeline: a lane for each GPU or slot, grouped by node.

const MOST_BARS = 2500;
const IDLE = "#fdeceb";
const OVERHEADS = { starts: "#f2d17c", checkpoints: "#12a5b0", verdicts: "#1c2430" };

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
    for (const [start, end, number, paused, spent] of row) {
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

/** An attempt's start, and a strip at its end for the sums of its checkpoints and its waits. */
function overheadTraces(bars, scale) {
  const parts = { starts: [], checkpoints: [], verdicts: [] };
  for (const { y, width, start, end, spent } of bars.filter((b) => b.count === 1 && b.spent.length)) {
    const [lead, , starts, checkpoints, verdicts] = spent;
    const strip = { y: y + width / 3, width: width / 3 };
    parts.starts.push({ y, width, start: start - lead, end: start - lead + starts });
    parts.checkpoints.push({ ...strip, start: end - verdicts - checkpoints, end: end - verdicts });
    parts.verdicts.push({ ...strip, start: end - verdicts, end });
  }
  return Object.entries(parts).map(([name, each]) => barTrace(each, scale, {
    name, marker: { color: OVERHEADS[name], line: { width: 0 } }, hoverinfo: "skip",
  }));
}

function spentText({ spent: [, busy, starts, checkpoints, verdicts] }) {
  return busy === undefined ? "" : `<br>busy ${busy} s, start ${starts} s, ` +
    `checkpoints ${checkpoints} s, waits for a verdict ${verdicts} s`;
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
    bars.some((b) => b.spent.length) && "Yellow is a start. A strip at a bar's end adds up " +
      "its checkpoints (teal) and its waits for a verdict (black).",
    bars.some((b) => b.paused) && "A hatched bar ends in a pause.",
    resumes.length && "Dashed lines mark where the sweep was resumed.",
    crowded && "Close trials are joined, in bars that pale with idle time: zoom or filter.",
    ...notes);
  const chart = byId("timeline");

  const offered = lanes.flatMap((lane, y) =>
    lane.offered.map(([start, end]) => ({ y, width: 0.8, start, end })));
  const colour = ({ count, trial }) =>
    count > 1 ? "#51637a" : is(trial, "winner") ? BEST : COLOURS[trial.status];
  const roomy = (b) => b.count === 1 && b.width > 0.3 && lanes.length <= 32 &&
    (b.end - b.start) / (to - from) * (chart.clientWidth - 110) > 4 + 8 * String(b.trial.number).length;
  const traces = [
    barTrace(offered, scale, { marker: { color: IDLE, line: { width: 0 } }, hoverinfo: "skip" }),
    barTrace(bars, scale, {
      marker: {
        color: bars.map(colour), line: { color: "white", width: bars.length > 500 ? 0 : 0.5 },
        opacity: bars.map((b) => (b.idle ? 1 - b.idle / (b.end - b.start) : 1)),
      },
      customdata: bars.map((b) => (b.count > 1 ? null : b.trial.id)), hoverinfo: "text",
      hovertext: bars.map((b) => (b.count > 1 ? `${b.count} trials`
        : hoverText(b.trial, view.metric) + spentText(b) +
          (b.paused ? "<br>paused at the end of this bar" : ""))),
      text: bars.map((b) => (roomy(b) ? String(b.trial.number) : "")), textposition: "inside",
      insidetextanchor: "middle", textangle: 0, textfont: { size: 11 },
    }),
    barTrace(bars.filter((b) => b.paused && b.count === 1), scale, {
      name: "paused", hoverinfo: "skip",
      marker: { pattern: { shape: "/", fgcolor: "white", bgcolor: "#0000", solidity: 0.15 } },
    }),
    ...overheadTraces(bars, scale),
    barTrace(chosen.bars, scale, {
      name: "selected", hoverinfo: "skip",
      marker: { color: `${SELECTED}55`, line: { color: SELECTED, width: 3 } },
    }),
  ];

  const opensNode = (y) => y === 0 || lanes[y].node !== lanes[y - 1].node;
  const pitch = Math.max(5, Math.min(28, 900 / lanes.length));
  const labelled = lanes.map((_, y) => y).filter((y) => pitch >= 14 || opensNode(y));
  const label = (y) => (opensNode(y) ? `<b>${literal(clip(lanes[y].node, chart.clientWidth < 500 ? 10 : 32))}</b>  ` : "") +
    (pitch >= 14 ? `${literal(clip(lanes[y].unit, 16))} ` : "");
  const borders = labelled.filter((y) => y && opensNode(y)).map((y) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y - 0.5, y1: y - 0.5,
    line: { color: "#5d6877", width: 1 },
  }));
  const resumed = resumes.map((time) => ({
    type: "line", yref: "paper", y0: 0, y1: 1, x0: time / scale, x1: time / scale,
    line: { color: "#1c2430", width: 1.5, dash: "dash" },
  }));

  chart.scale = scale;
  const fresh = await draw(chart, traces, {
    height: 62 + pitch * lanes.length, barmode: "overlay", shapes: [...borders, ...resumed],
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
