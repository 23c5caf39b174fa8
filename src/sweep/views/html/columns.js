// What is known of each trial, as columns. The table shows them and the filter tests them.

const MOST_METRIC_COLUMNS = 6;

const asNumber = (text) => (text.trim() ? Number(text) : NaN);

/** Read seconds, or a time as the table writes it: 1h05m, 2m30s, 4.5s. */
function asSeconds(text) {
  const parts = /^(?=.)(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?$/i.exec(text);
  return parts ? sum([3600, 60, 1].map((unit, i) => unit * (parts[i + 1] ?? 0))) : asNumber(text);
}

/** A key's last parts: lr and optim.lr, of model.optim.lr. */
const endings = (name) => [...name.matchAll(/[./]/g)].map(({ index }) => name.slice(index + 1));

/**
 * A column has a `key` to sort by, which is null for an empty cell, and a `text` to show. For the
 * filter, `read` turns a text into a `number` of its own, and `says` matches a lowercase text.
 */
function column(title, key, more) {
  const made = {
    title, key, number: key, text: (t) => numberText(key(t)), read: asNumber, className: "numeric",
    says: (t, text) => made.text(t).toLowerCase() === text, aliases: [], ...more,
  };
  return made;
}

/** A column of text, which also matches by any of a trial's `parts`. */
const textColumn = (title, text, parts, more) => column(title, (t) => text(t) || null, {
  text, number: () => null, className: title.toLowerCase(),
  says: (t, wanted) => [text(t), ...parts(t)].some((each) => each.toLowerCase() === wanted), ...more,
});

const parameterColumn = ({ name, ticks }, i) => column(name, (t) => t.positions[i], {
  text: (t) => t.values[i] ?? "", aliases: endings(name),
  ...(ticks && { number: (t) => asNumber(t.values[i] ?? "") }),
});

const meanTitle = (name) => `mean(${name})`;

const meanColumn = (name, metric) => column(meanTitle(name), (t) => valueOf(t, metric), {
  text(t) {
    const { partial, counted } = pointOf(t);
    const text = meanText(pointOf(t), metric);
    return text && partial ? `${text} (${counted.length || "none"} completed)` : text;
  },
  read: (text) => asNumber(text.split(" ")[0]),
  aliases: [...endings(name).map(meanTitle), ...(metric ? [] : ["mean"])],
});

/** The columns in the table's order, each with whether it is `shown` while `plotted` is plotted. */
function allColumns(plotted) {
  const some = (test) => ({ shown: data.trials.some(test) });
  const repeated = data.trials.some((t) => t.means);
  const leading = new Set([...objectives(), plotted ?? 0]);
  const others = [...data.metrics.keys()].filter((metric) => !leading.has(metric));
  const metricColumn = (metric, more) => column(data.metrics[metric], (t) => t.metrics[metric], {
    aliases: endings(data.metrics[metric]),
    remark: repeated &&
      `${data.metrics[metric]} is each run's own; ${meanTitle(data.metrics[metric])} is its point's.`,
    ...more,
  });
  const means = (metrics, shown) =>
    (repeated ? metrics.map((metric) => ({ ...meanColumn(data.metrics[metric], metric), shown })) : []);
  return [
    column("Rank", (t) => t.rank),
    textColumn("Sweep", (t) => t.sweep.name, () => [], { shown: data.several }),
    column("Trial", (t) => t.number, { className: "numeric trial" }),
    textColumn("Status", statusLabel, (t) => [t.status, ...statusLabel(t).split(", ")]),
    ...[...leading].map((metric) => metricColumn(metric, !metric && { className: "numeric score" })),
    column("Point", (t) => t.point ?? t.number, { shown: repeated }),
    column("Fold", (t) => t.fold ?? null, some((t) => t.fold >= 0)),
    column("Repeat", (t) => t.repeat ?? null, some((t) => t.repeat !== t.fold)),
    ...means([...leading], true),
    column("Steps", (t) => t.steps),
    ...data.axes.map(parameterColumn),
    ...others.map((metric, i) => metricColumn(metric, { shown: i < MOST_METRIC_COLUMNS })),
    ...means(others, false),
    column("Time", (t) => t.seconds,
      { text: (t) => durationText(t.seconds), read: asSeconds, aliases: ["seconds"] }),
    textColumn("Node", (t) => t.place, (t) => t.place.split(", GPU")[0].split(",")),
    textColumn("Cause", (t) => t.cause, () => [],
      { says: (t, text) => t.cause.toLowerCase().includes(text), ...some((t) => t.cause) }),
  ];
}

const tableColumns = (plotted) => allColumns(plotted).filter(({ shown = true }) => shown);
