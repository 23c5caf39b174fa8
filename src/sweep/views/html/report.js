// Wires the page's controls to the state, and draws every view whenever that changes.

const controls = byId("controls");
const CHARTS = {
  history: drawHistory, curves: drawCurves, front: drawFront, contour: drawContour,
  "trial-curve": drawTrialCurve, parameters: drawParameters, parallel: drawParallel,
  timeline: drawTimeline,
};

function fillSelects(name, options, chosen) {
  for (const list of document.querySelectorAll(`select[name=${name}]`)) {
    if (String([...list.options].map((option) => option.value)) !== String(options)) {
      list.replaceChildren(...options.map((option) => new Option(clip(option, 60), option)));
    }
    list.selectedIndex = chosen;
    list.disabled = options.length < 2;
  }
}

/** The key to the colours. A click on an entry filters by it. */
function drawLegend(filter) {
  const has = (word) => data.trials.some((t) => t.status === word || is(t, word));
  const mark = (text, colour) => element("span", `${text} `, { style: `color: ${colour}` });
  const entries = [
    ...[["winner", mark("★", BEST)], ["front", mark("◆", BEST)]].filter(([word]) => has(word)),
    ...(data.several ?
      data.sweeps.map(({ name, colour }) => [`sweep=${quoted(name)}`, dot(colour), name]) :
      Object.keys(COLOURS).filter(has).map((status) => [status, dot(COLOURS[status])])),
    ...[["infeasible", mark("○", "#5d6877")], ["bad", mark("✕", COLOURS.failed), "ended badly"]]
      .filter(([word]) => has(word)),
  ];
  const rest = entries.reduce((text, [term]) => text.replace(` ${term} `, " "), ` ${filter} `);
  const focused = document.activeElement.id;
  byId("legend").replaceChildren(...entries.map(([term, symbol, label = statusText(term)]) => {
    const on = ` ${filter} `.includes(` ${term} `);
    return element("button", [symbol, label], {
      id: `only-${term}`, ariaPressed: on,
      onclick: () => setState({ filter: (on ? rest : rest + term).trim(), page: "" }),
    });
  }));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function drawControls(view) {
  const { filter = "" } = view.wanted;
  if (controls.filter.value !== filter) controls.filter.value = filter;
  Object.assign(controls.log, { checked: view.log, disabled: !view.canLog });
  const keys = data.axes.map((axis) => axis.name);
  fillSelects("metric", data.metrics, view.metric);
  fillSelects("against", quantities().map(({ name }) => name), view.against);
  fillSelects("by", PROGRESS, view.by);
  fillSelects("x", keys, view.x);
  fillSelects("y", keys, view.y);
  const hidden = view.selected && !view.trials.includes(view.selected);
  note("filter", filter && `${countText(view.trials.length)} of ${trialsText(data.trials.length)}.`,
    hidden && `The filter hides trial ${view.selected.number}.`, view.fault);
  drawLegend(filter);
}

let latest = 0;
let drawing = Promise.resolve();

/** Draw the text at once, then the charts one by one, those in sight first. */
function render() {
  const turn = ++latest;
  const outdated = () => new Promise((resolve) => setTimeout(() => resolve(turn !== latest)));
  delete document.body.dataset.drawn;
  const drawAll = async () => {
    const view = currentView();
    for (const drawText of [drawControls, drawTable, drawTrial, drawImportance]) drawText(view);
    await drawing;
    const distance = (id) => {
      const { top, bottom } = byId(id).getBoundingClientRect();
      return Math.max(-bottom, top - innerHeight, 0);
    };
    for (const id of Object.keys(CHARTS).sort((a, b) => distance(a) - distance(b))) {
      if (await outdated()) return;
      await CHARTS[id](view, outdated);
    }
    if (turn === latest) document.body.dataset.drawn = "true";
  };
  return (drawing = drawAll().catch((error) => {
    document.body.dataset.drawn = "false";
    note("filter", `Drawing stopped: ${error}`);
    reportError(error);
  }));
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // the clipboard is closed to pages served over plain HTTP
    button.textContent = "Selected";
  }
}

function closeTrial() {
  const row = document.querySelector("tr.selected");
  const inside = byId("selected").contains(document.activeElement);
  setState({ trial: "", page: row ? byId("page").dataset.number : state().page });
  if (inside && row) byId(row.id).focus({ preventScroll: true });
}

function wire() {
  let typing = false; // one run of typing is one step of the browser's history
  controls.onsubmit = (event) => event.preventDefault();
  controls.filter.onchange = () => (typing = false);
  controls.filter.oninput = () => {
    setState({ filter: controls.filter.value, page: "" }, typing);
    typing = true;
  };
  controls.log.onchange = () => setState({ log: controls.log.checked ? "on" : "off" });
  for (const list of document.querySelectorAll("select")) {
    list.onchange = () =>
      setState({ [list.name]: list.value, ...(list.name === "metric" && { log: "" }) });
  }
  byId("close").onclick = closeTrial;
  byId("to-trial").onclick = () => {
    byId("selected").focus({ preventScroll: true });
    byId("selected").scrollIntoView();
  };
  addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
  addEventListener("keydown", ({ key, target }) =>
    key === "Escape" && target !== controls.filter && closeTrial());
  addEventListener("statechange", render);
  addEventListener("popstate", () => {
    typing = false;
    render();
  });
  let width = innerWidth; // a phone's height changes as it scrolls
  addEventListener("resize", () => width !== innerWidth && (width = innerWidth) && render());
}

const first = content();
load(first.data);
wire();
render();
if (!data.several) {
  keepCurrent(first, () => data.sweeps[0].state === "running", (fresh) => {
    byId("summary").innerHTML = fresh.summary;
    load(fresh.data);
    return render();
  });
}
