// Reads the page's own file again. A page that was opened from disk may not fetch it, but it may
// load it in a frame, and that copy hands over its content and stops before it reaches plotly.

const READER = "sweep-report-reader";
// A site that frames a served report must not be told its content.
const OWN_ORIGIN = location.protocol === "file:" ? "*" : location.origin;

const content = () => ({
  summary: document.getElementById("summary").innerHTML,
  data: document.getElementById("data").textContent,
});

if (window.name === READER && window.parent !== window) {
  window.parent.postMessage(content(), OWN_ORIGIN);
  window.stop();
}

/** Give the file's present content, or null if it cannot be read. */
function readAgain() {
  const frame = Object.assign(document.createElement("iframe"), { name: READER, hidden: true });
  // A query defeats a cache, but would break a signed address.
  frame.src = location.href.split("#")[0] + (location.search ? "" : `?${Date.now()}`);
  const listening = new AbortController();
  return new Promise((resolve) => {
    addEventListener("message", (event) => {
      if (event.source === frame.contentWindow) resolve(event.data);
    }, listening);
    setTimeout(resolve, 30_000, null);
    document.body.append(frame);
  }).finally(() => {
    listening.abort();
    frame.remove();
  });
}

/** Call `show` with each new version of the file: while `running()`, and on a return to the tab. */
async function keepCurrent(shown, running, show) {
  for (let cost = 0; ; ) {
    await new Promise((resolve) => {
      document.onvisibilitychange = resolve;
      if (running()) setTimeout(resolve, Math.max(3000, 10 * cost));
    });
    if (document.hidden) continue;
    const began = performance.now();
    const fresh = await readAgain();
    // New content would drop the text that the reader has selected, or is dragging over.
    const busy = !getSelection().isCollapsed || document.querySelector(":active");
    if (fresh && !busy && (fresh.data !== shown.data || fresh.summary !== shown.summary)) {
      await show((shown = fresh));
    }
    cost = fresh ? performance.now() - began : 0;
  }
}
