// One tooltip for all charts. Plotly leaves out any of its own that is taller than the chart.

function hoverText(trial, metric) {
  const lines = data.axes.flatMap((axis, i) =>
    trial.values[i] === null ? [] : [`${axis.name} = ${trial.values[i]}`]);
  if (valueOf(trial, metric) !== null) {
    const { counted = [] } = pointOf(trial);
    const runs = counted.length > 1 ? `, the mean of ${counted.length}` : "";
    lines.unshift(`${data.metrics[metric]} ${meanText(pointOf(trial), metric)}${runs}`);
  }
  const troubles = [trial.cause, ...(trial.broken ?? []).map((text) => `breaks ${text}`)];
  const told = [...troubles.filter(Boolean), ...lines].slice(0, 10);
  return [`${trialName(trial)}, ${endingOf(trial)}`, ...told.map((line) => clip(line, 200))].join("\n");
}

/** Show a text beside the pointer, on the side that has room. */
function showTooltip(text, { clientX, clientY }) {
  const tip = Object.assign(byId("tooltip"), { textContent: text, hidden: !text });
  const place = (at, size, room) => `${Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0)}px`;
  tip.style.left = place(clientX, tip.offsetWidth, document.documentElement.clientWidth);
  tip.style.top = place(clientY, tip.offsetHeight, innerHeight);
}

const hideTooltip = () => (byId("tooltip").hidden = true);

/** Show each point's `hovertext`, and each annotation's `tooltip`. */
function addTooltips(chart) {
  const annotationAt = ({ target }) => chart.layout?.annotations?.[target.closest(".annotation")?.dataset.index];
  chart.on("plotly_hover", ({ points: [point], event }) => showTooltip(point.hovertext, event));
  chart.on("plotly_unhover", hideTooltip);
  chart.onmousemove = (event) => annotationAt(event)?.tooltip && showTooltip(annotationAt(event).tooltip, event);
  chart.onmouseout = hideTooltip;
}
