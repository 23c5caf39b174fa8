// The timeline: a lane for each GPU or slot, grouped by node.

const MOST_BARS = 2500;
const IDLE = "#fdeceb";
const OVERHEADS = { starts: "#f2d17c", checkpoints: "#7b4fb3", verdicts: "#1c2430" };

/** The bars within a time window. If they are too many, those a pixel or less apart are joined. */
function visibleBars(from, to) {
  const rows = data.timeline.lanes.flatMap((lane, index) => lane.rows.map((row, part) => ({
    y: index + 0.8 * ((part + 0.5) / lane.rows.length - 0.5), width: 0.8 / lane.rows.length,
    bars: row.filter(([start, end]) => end >= from && start <= to),
  })));
  const crowded = rows.reduce((sum, row) => sum + row.bars.length, 0) > MOST_BARS;
  const bars = [];
  for (const { y, width, bars: row } of rows) {
    let last = null;
    for (const [start, end, number, paused, spent] of row) {
      if (crowded && last && start - last.end < (to - from) / 1200) {
        Object.assign(last, { end, count: last.count + 1, idle: last.idle + start - last.end });
      } else {
        const trial = data.trials[number];
        last = { y, width, start, end, count: 1, idle: 0, paused, spent, trial };
        bars.push(last);
      }
    }
  }
  return { bars, crowded };
}

function barTrace(bars, more) {
  return {
    type: "bar", orientation: "h", y: bars.map((b) => b.y), width: bars.map((b) => b.width),
    base: bars.map((b) => b.start / TIME_SCALE),
    x: bars.map((b) => (b.end - b.start) / TIME_SCALE), ...more,
  };
}

/** An attempt's start, and a strip at its end for the sums of its checkpoints and its waits. */
function overheadTraces(bars) {
  const parts = { starts: [], checkpoints: [], verdicts: [] };
  for (const { y, width, start, end, spent } of bars.filter((b) => b.count === 1 && b.spent.length)) {
    const [lead, , starts, checkpoints, verdicts] = spent;
    const strip = { y: y + width / 3, width: width / 3 };
    parts.starts.push({ y, width, start: start - lead, end: start - lead + starts });
    parts.checkpoints.push({ ...strip, start: end - verdicts - checkpoints, end: end - verdicts });
    parts.verdicts.push({ ...strip, start: end - verdicts, end });
  }
  return Object.entries(parts).map(([name, each]) => barTrace(each, {
    name, marker: { color: OVERHEADS[name], line: { width: 0 } }, hoverinfo: "skip",
  }));
}

function spentText({ spent: [, busy, starts, checkpoints, verdicts] }) {
  return busy === undefined ? "" : `<br>busy ${busy} s, start ${starts} s, ` +
    `checkpoints ${checkpoints} s, waits for a verdict ${verdicts} s`;
}

async function drawTimeline(from = 0, to = data.timeline.end) {
  const { lanes, resumes } = data.timeline;
  if (!lanes.some((lane) => lane.rows.length)) return note("timeline", "No trial has started.");
  const { bars, crowded } = visibleBars(from, to);
  note("timeline", "A bar is a trial; pink is idle time." +
    (bars.some((b) => b.spent.length) ? " Yellow is a start. A strip at a bar's end adds up " +
      "its checkpoints (violet) and its waits for a verdict (black)." : "") +
    (bars.some((b) => b.paused) ? " A hatched bar ends in a pause." : "") +
    (resumes.length ? " Dashed lines mark where the sweep was resumed." : "") +
    (crowded ? " Close trials are joined, in bars that pale with idle time: drag to zoom." : ""));

  const offered = lanes.flatMap((lane, y) =>
    lane.offered.map(([start, end]) => ({ y, width: 0.8, start, end })));
  const colour = ({ count, trial }) =>
    count > 1 ? "#51637a" : trial === winner ? BEST : COLOURS[trial.status];
  const roomy = (b) => b.count === 1 && b.width > 0.3 && lanes.length <= 32 &&
    (b.end - b.start) / (to - from) > 0.004 + 0.007 * String(b.trial.number).length;
  const traces = [
    barTrace(offered, { marker: { color: IDLE, line: { width: 0 } }, hoverinfo: "skip" }),
    barTrace(bars, {
      marker: {
        color: bars.map(colour), line: { color: "white", width: bars.length > 500 ? 0 : 0.5 },
        pattern: {
          shape: bars.map((b) => (b.paused && b.count === 1 ? "/" : "")),
          fillmode: "overlay", fgcolor: "white", solidity: 0.2,
        },
        opacity: bars.map((b) => (b.idle ? 1 - b.idle / (b.end - b.start) : 1)),
      },
      customdata: bars.map((b) => (b.count > 1 ? null : b.trial.number)), hoverinfo: "text",
      hovertext: bars.map((b) => (b.count > 1 ? `${b.count} trials`
        : hoverText(b.trial) + spentText(b) +
          (b.paused ? "<br>paused at the end of this bar" : ""))),
      text: bars.map((b) => (roomy(b) ? String(b.trial.number) : "")), textposition: "inside",
      insidetextanchor: "middle", textangle: 0, textfont: { size: 11 },
    }),
    ...overheadTraces(bars),
  ];

  const opensNode = (y) => y === 0 || lanes[y].node !== lanes[y - 1].node;
  const pitch = Math.max(5, Math.min(28, 900 / lanes.length));
  const labelled = lanes.map((_, y) => y).filter((y) => pitch >= 14 || opensNode(y));
  const label = (y) => (opensNode(y) ? `<b>${literal(clip(lanes[y].node, 32))}</b>  ` : "") +
    (pitch >= 14 ? `${literal(clip(lanes[y].unit, 16))} ` : "");
  const borders = labelled.filter((y) => y && opensNode(y)).map((y) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y - 0.5, y1: y - 0.5,
    line: { color: "#5d6877", width: 1 },
  }));
  const resumed = resumes.map((time) => ({
    type: "line", yref: "paper", y0: 0, y1: 1, x0: time / TIME_SCALE, x1: time / TIME_SCALE,
    line: { color: "#1c2430", width: 1.5, dash: "dash" },
  }));

  const chart = byId("timeline");
  const fresh = !chart.data;
  chart.style.height = `${62 + pitch * lanes.length}px`;
  await draw(chart, traces, {
    barmode: "overlay", shapes: [...borders, ...resumed],
    xaxis: axis(TIME_UNIT, { range: [from / TIME_SCALE, to / TIME_SCALE], showgrid: false }),
    yaxis: axis("", {
      tickvals: labelled, ticktext: labelled.map(label), range: [lanes.length - 0.5, -0.5],
      showgrid: false, fixedrange: true,
    }),
  });
  if (fresh && crowded) {
    chart.on("plotly_relayout", (change) => {
      if (change["xaxis.autorange"]) drawTimeline();
      else drawTimeline(...chart.layout.xaxis.range.map((time) => time * TIME_SCALE));
    });
  }
}
