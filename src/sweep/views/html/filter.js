// Reads the filter: words and comparisons, all of which must hold. A leading - negates one.

const TERM = /(-(?![\d.]))?(?:("[^"]*"|[^\s<>=!"]+)\s*(<=|>=|!=|==?|<|>)\s*)?((?:"[^"]*"?|[^\s"])+)/g;
const ORDERS = { "<": [-1], "<=": [-1, 0], ">": [1], ">=": [1, 0] };
const MARKS = ["winner", "front", "infeasible", "baseline", "added", "stopped", "outside"];

const unquoted = (text) => text.replace(/^"([^"]*)"?$/, "$1");
const quoted = (text) => (/[\s<>=!,]/.test(text) && !text.includes('"') ? `"${text}"` : text);

/** Find a column by its title, in any case, or by that title's last parts. */
function columnNamed(written) {
  const [name, all] = [unquoted(written), allColumns()];
  const lower = name.toLowerCase();
  const exact = all.find(({ title }) => title === name) ??
    all.find(({ title }) => title.toLowerCase() === lower);
  const short = all.filter(({ aliases }) => aliases.some((alias) => alias.toLowerCase() === lower));
  if (exact || short.length === 1) return exact ?? short[0];
  const titles = (columns) => columns.map(({ title }) => title);
  const names = short.length ? titles(short) : [...new Set([...titles(tableColumns()), ...data.metrics])];
  throw new SyntaxError(
    `${name} names ${short.length ? "several" : "nothing"}. Use one of: ${names.join(", ")}`);
}

/** Give the sign of a trial's value less a limit. It equals the limit if it is displayed as that. */
function against(column, trial, limit) {
  const value = column.number(trial);
  if (value === null || Number.isNaN(limit)) return NaN;
  return column.read(column.text(trial)) === limit ? 0 : Math.sign(value - limit);
}

function comparison(column, relation, operand) {
  if (relation in ORDERS) {
    const limit = column.read(operand);
    if (Number.isNaN(limit)) throw new SyntaxError(`${relation} needs a number, not ${operand}.`);
    return (t) => ORDERS[relation].includes(against(column, t, limit));
  }
  const texts = [operand, ...(operand.match(/"[^"]*"|[^,]+/g) ?? [])]
    .map((text) => unquoted(text).toLowerCase());
  const equal = (t) =>
    texts.some((text) => column.says(t, text) || against(column, t, column.read(text)) === 0);
  return relation === "!=" ? (t) => !equal(t) : equal;
}

const hasMark = (trial, name) => trial.status === name || is(trial, name);

const wordsOf = (trial) => (trial.words ??= [
  String(trial.number), trial.status, statusText(trial.status), ...trial.flags, ...trial.values,
  trial.place, trial.cause, data.several && trial.sweep.name,
].filter(Boolean).map((text) => text.toLowerCase()));

/** Match a status or a mark, or else whole values, or else whole words, or else parts of words. */
function word(text) {
  const marks = MARKS.includes(text) && data.trials.some((t) => is(t, text));
  if (marks || text === "bad" || Object.hasOwn(COLOURS, text)) return (t) => hasMark(t, text);
  const escaped = text.replace(/[^\w\s]/g, (mark) => (mark < "\x80" ? `\\${mark}` : mark));
  const bounded = new RegExp(`(?<!\\w)${escaped}(?!\\w)`);
  const tests = [(each) => each === text, (each) => bounded.test(each), (each) => each.includes(text)];
  const found = (test) => data.trials.some((t) => wordsOf(t).some(test));
  // A number is never a part of another.
  const test = (Number.isNaN(asNumber(text)) && tests.find(found)) || tests[0];
  return (t) => wordsOf(t).some(test);
}

/** Give the filter's test of a trial. A term that cannot be read is left out, and explained. */
function parseFilter(text) {
  const [tests, remarks] = [[], new Set()];
  const terms = text.replace(/\b(trial|point)\s+(?=\d)/gi, "$1=").matchAll(TERM);
  for (const [, negated, name, relation, operand] of terms) {
    try {
      const column = name && columnNamed(name);
      const test = name ? comparison(column, relation, operand) : word(unquoted(operand).toLowerCase());
      tests.push(negated ? (t) => !test(t) : test);
      remarks.add(column?.remark);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      remarks.add(error.message);
    }
  }
  return {
    matches: (trial) => tests.every((test) => test(trial)),
    remark: [...remarks].filter(Boolean).join(" "),
  };
}

/** Put new terms in the place of those that a filter has on the column of this title. */
function replaceTerms(text, title, terms) {
  const isOnColumn = (name) => {
    try {
      return columnNamed(name).title === title;
    } catch {
      return false; // it names no column
    }
  };
  const kept = [...text.matchAll(TERM)].filter(([, , name]) => !(name && isOnColumn(name)));
  return [...kept.map(([term]) => term), ...terms].join(" ");
}

/** A filter that suits this page's trials. */
function exampleFilter() {
  const [best] = data.trials;
  const i = data.axes.findIndex(({ name, ticks }, at) =>
    !ticks && /^[\w./]{1,24}$/.test(name) && best?.values[at]);
  return `${i < 0 ? "rank<=10" : `${data.axes[i].name}<=${best.values[i]}`} -pruned`;
}
