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
  const has = ([word]) => data.trials.some((t) => hasMark(t, word));
  // In a comparison every mark has the colour of its sweep.
  const best = data.several ? NEUTRAL : BEST;
  const symbol = (status) => (data.trials.some((t) => t.status === status && is(t, "bad")) ?
    mark("✕", COLOURS[status]) : dot(COLOURS[status]));
  const entries = [
    ...[["winner", mark("★", best)], ["front", mark("◆", best)]].filter(has),
    ...(data.several ?
      data.sweeps.map(({ name, colour }) => [`sweep=${quoted(name)}`, dot(colour), name]) :
      Object.keys(COLOURS).map((status) => [status, symbol(status)]).filter(has)),
    ...[["infeasible", mark("○", NEUTRAL)], ["bad", mark("✕", NEUTRAL), "ended badly"]].filter(has),
  ];
  const rest = entries.reduce((text, [term]) => text.replace(` ${term} `, " "), ` ${filter} `);
  byId("legend").replaceChildren(...entries.map(([term, symbol, label = statusText(term)]) => {
    const on = ` ${filter} `.includes(` ${term} `);
    return element("button", [symbol, label], {
      id: `only-${term}`, ariaPressed: on,
      onclick: () => setState({ filter: (on ? rest : rest + term).trim(), page: "" }),
    });
  }));
}

function drawControls(view) {
  const { filter = "" } = view.wanted;
  if (controls.filter.value !== filter) controls.filter.value = filter;
  controls.filter.placeholder = `Filter, such as: ${exampleFilter()}`;
  Object.assign(controls.log, { checked: view.log, disabled: !view.canLog });
  const keys = data.axes.map((axis) => axis.name);
  fillSelects("metric", data.metrics, view.metric);
  fillSelects("against", quantities().map(({ name }) => name), view.against);
  fillSelects("by", PROGRESS, view.by);
  fillSelects("x", keys, view.x);
  fillSelects("y", keys, view.y);
  const hidden = view.selected && !view.trials.includes(view.selected);
  note("filter", filter && `${countText(view.trials.length)} of ${trialsText(data.trials.length)}.`,
    hidden && `The filter hides trial ${view.selected.number}.`, view.remark);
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
    hideTooltip();
    holdHeights(Boolean(view.wanted.filter));
    keepingFocus(() => [drawControls, drawTable, drawTrial, drawImportance].forEach((each) => each(view)));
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
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

/** A link of the summary changes only its own part of the state. */
function follow(link) {
  const changes = { ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))), page: "" };
  if (changes.trial) openTrial(changes);
  else setState(changes);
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
  byId("to-trial").onclick = () => openTrial({});
  addEventListener("click", (event) => {
    const { target, ctrlKey, metaKey, shiftKey } = event;
    if (target.matches(".copy")) copy(target);
    if (target.matches("#summary a") && !(ctrlKey || metaKey || shiftKey)) {
      event.preventDefault();
      follow(target);
    }
  });
  addEventListener("scroll", hideTooltip, true);
  addEventListener("keydown", ({ key, target }) =>
    key === "Escape" && target !== controls.filter && closeTrial());
  addEventListener("statechange", render);
  addEventListener("popstate", () => {
    typing = false;
    render();
  });
  let width = innerWidth; // a phone's height changes as it scrolls
  addEventListener("resize", () => {
    if (width === innerWidth) return;
    width = innerWidth;
    holdHeights(false);
    render();
  });
}

const first = content();
load(first.data);
wire();
render();
if (!data.several) {
  keepCurrent(first, () => data.sweeps[0].state === "running", (fresh) => {
    keepingFocus(() => (byId("summary").innerHTML = fresh.summary));
    load(fresh.data);
    return render();
  });
}
