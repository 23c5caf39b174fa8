// Reads the filter: words and comparisons, all of which must hold. A leading - negates one.

const TERM = /(-(?![\d.]))?(?:("[^"]*"|[^\s<>=!"]+)\s*(<=|>=|!=|==?|<|>)\s*)?((?:"[^"]*"?|[^\s"])+)/g;
const ORDERS = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b,
};

const unquoted = (text) => text.replace(/^"([^"]*)"?$/, "$1").toLowerCase();
const quoted = (text) => (/[\s<>=!,]/.test(text) && !text.includes('"') ? `"${text}"` : text);
const asNumber = (text) => (text?.trim() ? Number(text) : NaN);

/** What a comparison may name, each with a trial's text and number. */
function fields() {
  const numeric = (name, of) => ({ name, number: of, text: (t) => numberText(of(t)) });
  const textual = (name, text) => ({ name, text, number: () => null });
  return [
    ...data.axes.map(({ name, ticks }, i) => ({
      name, text: (t) => t.values[i],
      number: (t) => (ticks ? asNumber(t.values[i]) : t.positions[i]),
    })),
    ...data.metrics.map((name, metric) => numeric(name, (t) => valueOf(t, metric))),
    numeric("trial", (t) => t.number), numeric("point", (t) => t.point ?? t.number),
    numeric("rank", (t) => t.rank), numeric("steps", (t) => t.steps),
    numeric("seconds", (t) => t.seconds), textual("status", (t) => t.status),
    textual("sweep", (t) => t.sweep.name), textual("node", (t) => t.place.split(", GPU")[0]),
  ];
}

/** Find a field by its whole name, or by its last parts. */
function fieldNamed(name) {
  const all = fields();
  const exact = all.find((field) => field.name.toLowerCase() === name);
  const endings = all.filter((field) =>
    [".", "/"].some((mark) => field.name.toLowerCase().endsWith(mark + name)));
  if (exact || endings.length === 1) return exact ?? endings[0];
  const names = (endings.length ? endings : all).map((field) => field.name).join(", ");
  throw new SyntaxError(`${name} names ${endings.length ? "several" : "nothing"}. Use one of: ${names}`);
}

function comparison(name, relation, operand) {
  const field = fieldNamed(unquoted(name));
  if (relation in ORDERS) {
    const limit = asNumber(operand);
    if (Number.isNaN(limit)) throw new SyntaxError(`${relation} needs a number, not ${operand}.`);
    return (t) => field.number(t) !== null && ORDERS[relation](field.number(t), limit);
  }
  const texts = [operand, ...(operand.match(/"[^"]*"|[^,]+/g) ?? [])].map(unquoted);
  const numbers = texts.map(asNumber);
  const equal = (t) => texts.includes(field.text(t)?.toLowerCase()) ||
    numbers.some((number) => number === field.number(t));
  return relation === "!=" ? (t) => !equal(t) : equal;
}

const wordsOf = (trial) => (trial.words ??= [
  String(trial.number), trial.status, statusText(trial.status), ...trial.flags, ...trial.values,
  trial.place, trial.cause, data.several && trial.sweep.name,
].filter(Boolean).map((text) => text.toLowerCase()));

/** Match whole values if any trial has one, or else whole words, or else parts of words. */
function word(text) {
  const escaped = text.replace(/[^\w\s]/g, (mark) => (mark < "\x80" ? `\\${mark}` : mark));
  const bounded = new RegExp(`(?<!\\w)${escaped}(?!\\w)`);
  const tests = [(each) => each === text, (each) => bounded.test(each), (each) => each.includes(text)];
  // "bad" or "36" means one thing, even where no trial has it.
  const fixed = text in COLOURS || text === "bad" || !Number.isNaN(asNumber(text));
  const found = (test) => data.trials.some((t) => wordsOf(t).some(test));
  const test = fixed ? tests[0] : tests.find(found) ?? tests[0];
  return (t) => wordsOf(t).some(test);
}

/** Give the filter's test of a trial. A term that cannot be read is left out, and explained. */
function parseFilter(text) {
  const tests = [];
  let fault = "";
  const terms = text.replace(/\b(trial|point)\s+(?=\d)/gi, "$1=").matchAll(TERM);
  for (const [, negated, name, relation, operand] of terms) {
    try {
      const test = name ? comparison(name, relation, operand) : word(unquoted(operand));
      tests.push(negated ? (t) => !test(t) : test);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      fault = error.message;
    }
  }
  return { matches: (trial) => tests.every((test) => test(trial)), fault };
}
