// Draws the document's data, and keeps a live document fresh.

async function readJob(source) {
  const text = atob(source.getElementById("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const job = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  job.stages.forEach((stage, index) => { stage.index = index; });
  job.attempts = job.attempts.map((row) => {
    const attempt = { lane: 0 };
    job.fields.forEach((field, index) => { attempt[field] = row[index]; });
    attempt.stage = job.stages[attempt.stage];
    attempt.outcome ??= "running";
    attempt.end = (attempt.end ?? job.end) - job.start;
    attempt.start -= job.start;
    return attempt;
  });
  return job;
}

// Returns the function that reads a document's data, and gives the function that draws that.
function jobView() {
  let job;
  let zoom = null;
  const table = new AttemptTable(drawCharts);
  const timeline = new Timeline(zoomTo, showAttempt);

  function drawCharts() {
    if (!job) return;
    const span = zoom ?? [0, Math.max(job.end - job.start, 0.01)];
    // The table's filter picks workers, so that a few among thousands can be seen at full size.
    timeline.draw(job, job.attempts.filter(({ worker }) => table.workers.has(worker)), span);
    drawRates(job, span);
    drawPartitions(job);
  }

  function zoomTo(span) {
    zoom = span;
    $("#unzoom").hidden = !zoom;
    drawCharts();
  }

  $("#unzoom").onclick = () => zoomTo(null);
  addEventListener("resize", drawCharts);
  addEventListener("theme", drawCharts);
  return async (source) => {
    const fresh = await readJob(source);
    return () => {
      job = fresh;
      table.draw(job);
      drawCharts();
    };
  };
}

// In a frame, as in Airflow's tab, the page has the theme of the page around it.
function followTheme() {
  const outer = frameElement?.ownerDocument.documentElement;
  const apply = () => {
    const chosen = outer ? getComputedStyle(outer).colorScheme : "";
    const dark = chosen === "dark" || (chosen !== "light" && system.matches);
    document.documentElement.style.colorScheme = dark ? "dark" : "light";
    colours.clear();
    dispatchEvent(new Event("theme"));
  };
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.onchange = apply;
  if (outer) new MutationObserver(apply).observe(outer, { attributes: true });
  apply();
}

async function refresh(read) {
  const response = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(60_000) });
  if (!response.ok && document.body.dataset.view !== "notice") throw new Error(`HTTP ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const view = fresh.body.dataset.view;
  // A job that never started has a page without charts.
  if (view !== document.body.dataset.view || !fresh.querySelector("#timeline") !== !$("#timeline")) {
    if (view === "job") return location.reload();
    // What was last seen of a job is worth more than a notice that it is out of reach.
    throw new Error(fresh.querySelector("#notice")?.textContent ?? "the server sent another page");
  }
  const draw = await read(fresh);
  await released;
  for (const part of document.querySelectorAll("[data-swap]")) morph(part, fresh.getElementById(part.id));
  document.title = fresh.title;
  document.body.toggleAttribute("data-refreshes", fresh.body.hasAttribute("data-refreshes"));
  draw();
}

followTheme();
const read = $("#timeline") ? jobView() : $("#jobs") ? indexView() : async () => () => {};
(await read(document))();
let pause = 1000;
while (document.body.hasAttribute("data-refreshes")) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (document.hidden) continue;
  const start = performance.now();
  try {
    await refresh(read);
    $("#stale").hidden = true;
  } catch (error) {
    $("#stale").textContent = `Out of date, trying again: ${error.message}`;
    $("#stale").hidden = false;
  }
  // A large job is refreshed less often.
  pause = Math.min(30_000, Math.max(1000, 5 * (performance.now() - start)));
}
