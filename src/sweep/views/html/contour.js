// The contour of a metric over two parameters.

const GRID = 36;
const MARGIN = 0.03; // of the range of the trials shown, that is coloured beyond the outermost
const BEST_TO_WORST = [[0, "#f7b733"], [0.45, "#fcebc0"], [1, "#dbe1ea"]];
const HIGH_TO_LOW = [[0, "#8f7bc0"], [1, "#ebe7f5"]]; // where neither is known to be better

/**
 * One side of the grid. At each position it has every trial's squared distance, once from the
 * trial itself and once from the edge of its tick's band. They are null at a tick without a trial.
 */
function gridSide(i, scored, all) {
  const { ticks, ordered } = data.axes[i];
  const { to, from } = parameterScale(i, scored);
  const units = Array.from({ length: GRID }, (_, k) => (1 + 2 * MARGIN) * k / (GRID - 1) - MARGIN);
  const distances = units.map((unit) => {
    const tick = ticks && Math.min(Math.max(Math.round(from(unit)), 0), ticks.length - 1);
    if (ticks && !scored.some((t) => t.positions[i] === tick)) return null;
    // Choices with no order say nothing of each other.
    const gaps = all.map(({ positions }) =>
      (ticks && !ordered ? (positions[i] === tick ? 0 : Infinity) : Math.abs(unit - to(positions[i]))));
    const band = ticks ? 0.5 / ticks.length : 0;
    return { centre: gaps.map((gap) => gap ** 2), edge: gaps.map((gap) => Math.max(gap - band, 0) ** 2) };
  });
  return { positions: units.map(from), distances };
}

/**
 * Colour the plane by the ranks of the trials near each spot. Ranks, as outliers would hide all.
 *
 * A spot stays white if it lies beyond these trials, far from them all, or among failures.
 */
function surface(trials, bad, metric, indices) {
  const sorted = trials.toSorted((a, b) => standingOf(a, metric) - standingOf(b, metric));
  const values = sorted.map((t) => standingOf(t, metric));
  const ranks = unitRanks(values);
  const smoothing = 0.012 + 0.3 / trials.length;
  const reach = Math.min(Math.max(1.5 / Math.sqrt(trials.length), 0.12), 0.3);
  const [across, up] = indices.map((i) => gridSide(i, sorted, [...sorted, ...bad]));
  const rankAt = (dx, dy) => {
    let [total, scored, failed, nearest] = [0, 0, 0, Infinity];
    for (let k = 0; k < dx.centre.length; k++) {
      const weight = 1 / (dx.centre[k] + dy.centre[k] + smoothing) ** 3;
      if (k < ranks.length) {
        total += weight * ranks[k];
        scored += weight;
        nearest = Math.min(nearest, dx.edge[k] + dy.edge[k]);
      } else {
        failed += weight;
      }
    }
    return nearest < reach ** 2 && scored > failed ? total / scored : null;
  };
  const marks = [0, 0.25, 0.5, 0.75, 1];
  const digits = digitsFor(values[0], values.at(-1));
  return {
    type: "contour", x: across.positions, y: up.positions, zmin: 0, zmax: 1, hoverinfo: "skip",
    z: up.distances.map((dy) => across.distances.map((dx) => dx && dy && rankAt(dx, dy))),
    connectgaps: false, autocontour: false, contours: { start: 0.1, end: 0.9, size: 0.1 },
    line: { color: "white", width: 0.5 }, reversescale: directionOf(metric) !== "min",
    colorscale: directionOf(metric) ? BEST_TO_WORST : HIGH_TO_LOW,
    colorbar: {
      thickness: 10, outlinewidth: 0, xpad: 4, ypad: 0, tickvals: marks,
      ticktext: marks.map((at) => numberText(values[Math.round(at * (values.length - 1))], digits)),
    },
  };
}

/** An axis over all that was tried, so that what a filter hides shows as white. */
function wholeAxis(i) {
  const { name, log, ticks } = data.axes[i];
  const ends = [-2 * MARGIN, 1 + 2 * MARGIN].map(parameterScale(i, data.trials).from);
  const range = log ? ends.map(Math.log10) : ends;
  return { ...parameterAxis(i, name, data.trials), ...(!ticks && ends[0] < ends[1] && { range }) };
}

function colourNote(metric) {
  const [name, direction] = [data.metrics[metric], directionOf(metric)];
  return (direction ? `Amber is the best ${name}, the ${direction === "min" ? "lowest" : "highest"}` :
    `Purple is the highest ${name}`) + ", smoothed over nearby trials. White has no score near it.";
}

function drawContour(view) {
  const { x, y, metric } = view;
  if (data.axes.length < 2) return leaveOut("contour", "It takes two parameters.");
  if (x === y) return leaveOut("contour", "Choose two different parameters.");
  const [points, bad] = [view.points.filter(uses(x, y)), view.bad.filter(uses(x, y))];
  if (!points.length && !bad.length) {
    return leaveOut("contour", view.points.length ? "No trial here has both." : emptyNote(view));
  }
  const varied = [x, y].every((i) => data.axes[i].ticks || new Set(positionsOf(points, i)).size > 1);
  const coloured = points.length >= 4 && varied;
  note("contour", coloured ? colourNote(metric) : "Too few trials for a contour.",
    points.some((t) => t.levelled) && "A point that lacks folds counts by its gap to the winner.",
    bad.length && "Crosses ended badly.");
  const place = [positionOn(x, 0), positionOn(y, 1)];
  const { traces, stars } = dots(view, points, place, true);
  const stride = Math.ceil((points.length + bad.length) / MOST_DOTS);
  const thinned = (trials) => trials.filter((_, i) => i % stride === 0);
  return draw(byId("contour"), [
    ...(coloured ? [surface(thinned(points), thinned(bad), metric, [x, y])] : []), ...traces,
    ...crosses(view, bad, place),
  ], { xaxis: wholeAxis(x), yaxis: wholeAxis(y), annotations: stars, uirevision: `${x} ${y}` });
}
