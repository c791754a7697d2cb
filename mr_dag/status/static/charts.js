// The paper's three rate plots, and the sizes of the partitions.

const FLOWS = {
  input: { tone: "map", bytes: (attempt) => (attempt.stage.readsSource && attempt.phase === "map" ? attempt.input_bytes : 0) },
  shuffle: { tone: "backup", bytes: (attempt) => (attempt.phase === "reduce" ? attempt.input_bytes : 0) },
  output: { tone: "reduce", bytes: (attempt) => (attempt.stage.durable ? attempt.output_bytes : 0) },
};
const BINS = 80;
const PLOT = { left: 58, height: 92 };

// Bytes a second in each bin, with an attempt's bytes spread evenly over its life.
function rates(attempts, bytesOf, [from, to]) {
  const bins = new Float64Array(BINS);
  const width = (to - from) / BINS;
  for (const attempt of attempts) {
    const bytes = bytesOf(attempt);
    if (!bytes) continue;
    const start = (attempt.start - from) / width;
    const end = Math.max((attempt.end - from) / width, start + 1e-6);
    for (let bin = Math.max(0, Math.floor(start)); bin < Math.min(BINS, end); bin++) {
      const overlap = Math.min(end, bin + 1) - Math.max(start, bin);
      bins[bin] += (bytes * overlap) / (end - start) / width;
    }
  }
  return bins;
}

// Draws the byte axis, and returns the height at which a value lies.
function byteAxis(pen, most, right, suffix) {
  const step = roundUp(Math.max(most, 3) / 3);
  const top = Math.max(Math.ceil(most / step), 1) * step;
  const yOf = (value) => PLOT.height - (value / top) * (PLOT.height - 6);
  for (let value = 0; value <= top; value += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(PLOT.left, Math.round(yOf(value)), right - PLOT.left, 1);
    if (most) label(pen, value ? size(value) + suffix : "0", PLOT.left - 6, yOf(value), "right");
  }
  return yOf;
}

function drawRates(job, span) {
  for (const [name, flow] of Object.entries(FLOWS)) {
    const bins = rates(job.attempts, flow.bytes, span);
    const peak = Math.max(...bins);
    $(`#${name}-rate .note`).textContent = peak ? `peak ${size(peak)}/s` : "none";
    const { pen, width } = surface($(`#${name}-rate canvas`), PLOT.height + 20);
    timeAxis(pen, span, PLOT.left, width - 1, PLOT.height);
    const yOf = byteAxis(pen, peak, width, "/s");
    pen.beginPath();
    pen.moveTo(PLOT.left, PLOT.height);
    bins.forEach((rate, bin) => pen.lineTo(PLOT.left + ((bin + 0.5) / BINS) * (width - PLOT.left), yOf(rate)));
    pen.strokeStyle = pen.fillStyle = colour(flow.tone);
    pen.lineWidth = 1.5;
    pen.lineJoin = "round";
    pen.stroke();
    pen.lineTo(width - (width - PLOT.left) / BINS / 2, PLOT.height);
    pen.globalAlpha = 0.16;
    pen.fill();
  }
}

// A partition whose task has not won is as large as any attempt has found it to be.
function drawPartitions(job) {
  const reducing = job.attempts.filter((attempt) => attempt.phase === "reduce");
  const parts = [...Map.groupBy(reducing, (attempt) => attempt.stage)].map(([stage, attempts]) => {
    const sizes = [...Map.groupBy(attempts, (attempt) => attempt.task)].map(([task, own]) => {
      const winner = own.find((attempt) => attempt.outcome === "won");
      const bytes = winner?.input_bytes ?? Math.max(...own.flatMap((each) => [each.total_bytes, each.input_bytes]));
      return { task, bytes, done: Boolean(winner) };
    }).sort((a, b) => b.bytes - a.bytes);
    const [median, largest] = [sizes[sizes.length >> 1], sizes[0]];
    const place = `partition ${largest.task}${largest.done ? "" : ", unfinished"}`;
    return { stage, sizes, caption: `median ${size(median.bytes)}, largest ${size(largest.bytes)} (${place})` };
  });
  const charts = $("#partitions .charts");
  const nodes = parts.flatMap(({ stage, caption }) => [
    element("canvas", { role: "img", ariaLabel: caption }),
    element("h3", {}, parts.length > 1 ? `${stage.name}: ${caption}` : caption),
  ]);
  morphChildren(charts, parts.length ? nodes : [element("p", { className: "empty" }, "No reduce task has started.")]);
  parts.forEach(({ stage, sizes }, index) => {
    const { pen, width } = surface(charts.children[2 * index], PLOT.height + 6);
    const yOf = byteAxis(pen, sizes[0].bytes, width, "");
    const step = (width - PLOT.left - 1) / stage.tasks;
    // A bar is at least two pixels wide, so that one large partition shows among thousands.
    sizes.forEach(({ bytes, done }, rank) => {
      pen.fillStyle = colour(done ? "reduce" : "lost");
      pen.fillRect(PLOT.left + (rank + 0.1) * step, yOf(bytes), Math.max(step * 0.8, 2), PLOT.height - yOf(bytes));
    });
  });
}
