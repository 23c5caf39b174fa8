// Wires the page's controls and draws it.

async function drawScores() {
  await drawHistory();
  await drawCurves();
  await drawParameters();
}

/** A log scale needs positive scores, and helps where the worst dwarf the best. */
function chooseScale() {
  let [low, high] = [Infinity, -Infinity];
  for (const value of data.trials.flatMap((t) => t.curve[1])) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  const possible = low > 0 && low < high;
  byId("log-label").hidden = !possible;
  byId("log").checked = possible && data.direction === "min" && high / low > 20;
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // the clipboard is closed to pages served over plain HTTP
  }
}

function turnPage(page) {
  view.page = page;
  drawTable();
}

async function main() {
  if (winner) byId("legend").append(dotted(element("span", "winner"), BEST));
  for (const [status] of byStatus(data.trials)) {
    byId("legend").append(dotted(element("span", statusText(status)), COLOURS[status]));
  }
  for (const button of document.querySelectorAll(".copy")) button.onclick = () => copy(button);
  byId("log").onchange = drawScores;
  byId("filter").oninput = byId("bad").onchange = () => turnPage(0);
  byId("bad-label").hidden = !endedBadly.length;
  byId("previous").onclick = () => turnPage(view.page - 1);
  byId("next").onclick = () => turnPage(view.page + 1);
  document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
  chooseScale();
  drawTable();
  await drawTimeline();
  await drawImportance();
  await drawScores();
}

main().then(() => (document.body.dataset.drawn = "true"), (error) => {
  document.body.dataset.drawn = "false";
  document.querySelector("header").append(element("p", `Drawing stopped: ${error}`, "cause"));
  throw error;
});
