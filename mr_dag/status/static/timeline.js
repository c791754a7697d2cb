// The timeline: a band for each worker, with a lane for each attempt that it ran at once.

// In drawing order, so that among 100,000 bars the rare ones lie on top.
// The letters tell them apart without colour.
const MARKS = { map: "", reduce: "", killed: "K", retired: "R", lost: "L", backup: "B", failed: "F" };
const TALLEST = 460;
const LANE = 22;

function markOf(attempt) {
  if (attempt.outcome in MARKS) return attempt.outcome;
  return attempt.backup ? "backup" : attempt.phase;
}

// Gives each attempt its lane, counted from the top, and returns the workers' bands.
function layOut(attempts) {
  const workers = new Map();
  for (const attempt of attempts.toSorted((a, b) => a.start - b.start)) {
    const { worker, host } = attempt;
    if (!workers.has(worker)) workers.set(worker, { worker, host, freeAt: [] });
    const { freeAt } = workers.get(worker);
    const free = freeAt.findIndex((time) => time <= attempt.start + 0.005);
    attempt.lane = free < 0 ? freeAt.length : free;
    freeAt[attempt.lane] = attempt.end;
  }
  const bands = [...workers.values()].sort((a, b) => compare(a.host, b.host) || compare(a.worker, b.worker));
  let lanes = 0;
  for (const band of bands) {
    band.first = lanes;
    lanes += band.freeAt.length;
  }
  for (const attempt of attempts) attempt.lane += workers.get(attempt.worker).first;
  return { workers, bands, lanes };
}

// Names of at most so many characters, cut where they agree with their neighbours in sorted order.
function shortNames(names, most) {
  const agreeing = (a, b = "") => {
    let length = 0;
    while (length < a.length && a[length] === b[length]) length++;
    return length;
  };
  const sorted = [...new Set(names)].sort();
  const short = new Map(sorted.map((name, index) => {
    if (name.length <= most) return [name, name];
    const shared = Math.max(agreeing(name, sorted[index - 1]), agreeing(name, sorted[index + 1]));
    if (shared < most - 1) return [name, `${name.slice(0, most - 1)}…`];
    const end = Math.min(name.length, shared + 1 + name.slice(shared + 1).match(/^[a-z0-9]{0,3}/i)[0].length);
    return [name, `…${name.slice(end - (most - 2), end)}${end < name.length ? "…" : ""}`];
  }));
  // Names that differ in two places far apart may still look alike.
  for (const alike of Map.groupBy(sorted, (name) => short.get(name)).values()) {
    if (alike.length > 1) alike.forEach((name, index) => short.set(name, `${short.get(name).slice(0, -2)}#${index + 1}`));
  }
  return short;
}

class Timeline {
  constructor(onZoom, onPick) {
    this.canvas = $("#timeline canvas");
    this.canvas.onpointerdown = (event) => {
      this.anchor = event.offsetX;
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      const attempt = this.anchor === undefined && this.attemptAt(event);
      showTip(event, attempt && summary(attempt));
      if (this.anchor !== undefined) this.shade(this.anchor, event.offsetX);
    };
    this.canvas.onpointerleave = (event) => showTip(event, "");
    this.canvas.onpointercancel = () => this.endDrag();
    this.canvas.onpointerup = (event) => {
      if (this.anchor === undefined) return;
      const ends = [this.anchor, event.offsetX].map((x) => Math.max(this.left, Math.min(this.right, x)));
      this.endDrag();
      if (Math.abs(ends[0] - ends[1]) > 5) {
        onZoom([this.timeAt(Math.min(...ends)), this.timeAt(Math.max(...ends))]);
      } else {
        const attempt = this.attemptAt(event);
        if (attempt) onPick(attempt);
      }
    };
  }

  endDrag() {
    this.anchor = undefined;
    this.canvas.style.background = "";
  }

  shade(a, b) {
    const [from, to] = [Math.min(a, b), Math.max(a, b)];
    this.canvas.style.background = `linear-gradient(90deg, transparent ${from}px, #8884 0 ${to}px, transparent 0)`;
  }

  xOf(time) {
    const [from, to] = this.span;
    return this.left + Math.max(0, Math.min(1, (time - from) / (to - from))) * (this.right - this.left);
  }

  timeAt(x) {
    const [from, to] = this.span;
    return from + ((x - this.left) / (this.right - this.left)) * (to - from);
  }

  attemptAt({ offsetX, offsetY }) {
    const reach = Math.max(this.lane / 2, 2);
    return this.drawn?.findLast((attempt) =>
      Math.abs((attempt.lane + 0.5) * this.lane - offsetY) <= reach
      && this.xOf(attempt.start) - 1 <= offsetX && offsetX <= this.xOf(attempt.end) + 1);
  }

  draw(job, attempts, span) {
    const { workers, bands, lanes } = layOut(attempts);
    this.span = span;
    this.lane = Math.min(LANE, TALLEST / Math.max(lanes, 1));
    const bottom = this.lane * Math.max(lanes, 1);
    const { pen, width } = surface(this.canvas, bottom + 20);
    const room = Math.max(8, Math.min(32, Math.floor((width * 0.35 - 48) / 6)));
    const names = shortNames(job.attempts.map(({ host }) => host), room);
    this.left = 48 + Math.max(0, ...[...names.values()].map((name) => pen.measureText(name).width));
    this.right = width - 1;
    timeAxis(pen, span, this.left, this.right, bottom);
    this.drawBands(pen, bands, names);

    const groups = Object.groupBy(attempts, markOf);
    this.drawn = Object.keys(MARKS).flatMap((mark) => {
      const visible = (groups[mark] ?? []).filter(({ start, end }) => end >= span[0] && start <= span[1]);
      this.drawBars(pen, mark, visible);
      return visible;
    });
    for (const [worker, time, retired] of job.departures) {
      if (workers.has(worker)) this.drawDeparture(pen, workers.get(worker), time - job.start, retired);
    }
    this.drawLegend(attempts, groups);
  }

  drawBands(pen, bands, names) {
    let labelled = -Infinity;
    for (const band of bands) {
      const [top, height] = [band.first * this.lane, band.freeAt.length * this.lane];
      if (height >= 10 && top) {
        pen.fillStyle = colour("line");
        pen.fillRect(0, Math.round(top) - 0.5, this.right, 1);
      }
      const middle = Math.max(6, top + height / 2);
      if (middle - labelled < (height >= 12 ? 12 : 28)) continue;
      labelled = middle;
      const host = names.get(band.host);
      label(pen, host, 0, middle, "left", "ink");
      label(pen, band.worker.match(/:\d+$/)?.[0] ?? "", pen.measureText(host).width + 3, middle, "left");
    }
  }

  drawBars(pen, mark, attempts) {
    const [fill, letter] = [colour(mark), MARKS[mark]];
    const gap = this.lane >= 12 ? 2.5 : this.lane >= 4 ? 0.5 : 0;
    const least = mark === "failed" ? 6 : letter ? 2 : 0.5;
    const height = Math.max(this.lane - 2 * gap, least);
    pen.textAlign = "left";
    pen.fillStyle = fill;
    for (const attempt of attempts) {
      const [x, y] = [this.xOf(attempt.start), attempt.lane * this.lane + gap];
      const full = this.xOf(attempt.end) - x;
      const width = Math.max(full > 3 ? full - 1 : full, least);
      pen.globalAlpha = attempt.outcome === "running" ? 0.55 : 1;
      pen.fillRect(x, y, width, height);
      if (height < 11 || width < 11) continue;
      const text = `${letter} ${attempt.task}`.trim();
      pen.globalAlpha = 1;
      pen.fillStyle = "#fff";
      pen.fillText(width > 7 * text.length + 6 ? text : letter, x + 3, y + height / 2 + 0.5);
      pen.fillStyle = fill;
    }
    pen.globalAlpha = 1;
  }

  drawDeparture(pen, band, time, retired) {
    if (time < this.span[0] || time > this.span[1]) return;
    const [x, top, height] = [this.xOf(time), band.first * this.lane, band.freeAt.length * this.lane];
    const [text, tone] = retired ? ["worker retired", "muted"] : ["worker failed", "failed"];
    pen.fillStyle = colour(tone);
    pen.fillRect(x, top, 2, Math.max(height, 2));
    if (height >= 12) label(pen, text, x + 7, top + height / 2, "left", tone);
  }

  drawLegend(attempts, groups) {
    const backups = attempts.filter((attempt) => attempt.backup);
    morphChildren($("#legend"), Object.entries(MARKS).map(([mark, letter]) => {
      const swatch = element("i", {}, letter);
      swatch.style.background = `var(--${mark})`;
      const total = ((mark === "backup" ? backups : groups[mark]) ?? []).length;
      return element("span", {}, swatch, letter ? `${count(total)} ${mark}` : mark);
    }));
  }
}
