// Keeps the reader's place, by keyboard and on the screen, while the page changes.

/** Run `redraw`. If that replaces the focused control, focus its successor. */
function keepingFocus(redraw) {
  const focused = document.activeElement;
  const region = focused.closest("#summary, #legend, #trials, #selected");
  const stops = () => [...(region?.querySelectorAll("a, button, summary, [tabindex]") ?? [])];
  const at = stops().indexOf(focused);
  redraw();
  if (focused.isConnected) return;
  (byId(focused.id) ?? stops()[at] ?? stops().at(-1))?.focus({ preventScroll: true });
}

/** Under a filter no card shrinks, or the page would jump with each term that is half typed. */
function holdHeights(hold) {
  const cards = [...document.querySelectorAll("main > :not(#trials)")];
  const heights = cards.map((card) => card.getBoundingClientRect().height);
  cards.forEach((card, i) => (card.style.minHeight = hold ? `${heights[i]}px` : ""));
}

let openedFrom = null;

/** Change the state, and take the reader to the selected trial's panel. */
function openTrial(changes) {
  openedFrom = document.activeElement;
  setState(changes);
  const panel = byId("selected");
  panel.focus({ preventScroll: true });
  panel.scrollIntoView({ block: getComputedStyle(panel).position === "sticky" ? "nearest" : "start" });
}

/** Close the panel, and take the reader back to the link or the row that opened it. */
function closeTrial() {
  const row = document.querySelector("tr.selected");
  const inside = byId("selected").contains(document.activeElement);
  setState({ trial: "", page: row ? byId("page").dataset.number : state().page });
  const link = byId("summary").contains(openedFrom) && openedFrom;
  if (inside && link) link.focus();
  else if (inside) byId(row?.id)?.focus({ preventScroll: true });
  openedFrom = null;
}
