// The table of attempts, a page at a time, and the dialog with one attempt's output.

const ROWS = 12;
const URGENCY = { failed: 0, running: 1, lost: 2, retired: 3, killed: 4, won: 5 };

const took = (attempt) => attempt.end - attempt.start;
const lastLine = (text) => text.trimEnd().split("\n").at(-1);
const idOf = (attempt) => `attempt-${attempt.stage.index}-${attempt.task}-${attempt.attempt}`;
const titleOf = (attempt) => `${attempt.stage.name}, task ${attempt.task}, attempt ${attempt.attempt}`;

function summary(attempt) {
  const outcome = `${attempt.backup ? "backup, " : ""}${attempt.outcome}, ${duration(took(attempt))}`;
  return `${titleOf(attempt)}\n${outcome} on ${attempt.host}`;
}

function badges(attempt) {
  const names = attempt.backup ? [attempt.outcome, "backup"] : [attempt.outcome];
  return element("span", {}, ...names.map((name) => element("span", { className: `state ${name}` }, name)));
}

// `rank`, or else `order`, sorts the rows by a column, the most telling first.
const COLUMNS = {
  Stage: { show: (a) => a.stage.name, rank: (a) => a.stage.index * 1e9 + a.task },
  Task: { show: (a) => String(a.task), rank: (a) => a.task, className: "figure" },
  Attempt: { show: (a) => String(a.attempt), rank: (a) => -a.attempt, className: "figure" },
  Outcome: { show: badges, rank: (a) => URGENCY[a.outcome] - (a.backup ? 0.5 : 0) },
  Host: { show: (a) => a.host, order: (a, b) => compare(a.host, b.host) },
  Start: { show: (a) => duration(a.start), rank: (a) => a.start, className: "figure" },
  Took: { show: (a) => duration(took(a)), rank: (a) => -took(a), className: "figure" },
  Read: { show: (a) => size(a.input_bytes), rank: (a) => -a.input_bytes, className: "figure" },
  Wrote: { show: (a) => size(a.output_bytes), rank: (a) => -a.output_bytes, className: "figure" },
  "Last line": { show: (a) => lastLine(a.error || a.log), rank: (a) => (a.error ? 0 : a.log ? 1 : 2) },
};

function showAttempt(attempt) {
  describe(attempt);
  $("#tip").hidden = true;
  $("#detail").showModal();
}

function describe(attempt) {
  $("#detail").dataset.attempt = idOf(attempt);
  const facts = {
    Host: attempt.host,
    Worker: attempt.worker,
    Locality: attempt.locality ?? "none",
    ...Object.fromEntries(["Start", "Took", "Read", "Wrote"].map((name) => [name, COLUMNS[name].show(attempt)])),
  };
  const block = (heading, text) => [element("h3", {}, heading), element("pre", {}, text)];
  morph($("#detail h2"), element("h2", {}, `${titleOf(attempt)} `, badges(attempt)));
  morphChildren($("#detail .content"), [
    element("dl", {}, ...Object.entries(facts).map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)))),
    ...(attempt.error ? block(attempt.outcome === "failed" ? "Error" : "Why it was lost", attempt.error) : []),
    ...block("Output", attempt.log || (attempt.outcome === "running" ? "Shown when the attempt ends." : "None.")),
  ]);
}

class AttemptTable {
  constructor(onFilter) {
    this.page = 0;
    const turn = (page) => {
      this.page = page;
      this.draw(this.job);
    };
    $("#kind").onchange = $("#search").oninput = () => {
      turn(0);
      onFilter();
    };
    $("#previous").onclick = () => turn(this.page - 1);
    $("#next").onclick = () => turn(this.page + 1);
    $("#detail button").onclick = () => $("#detail").close();
    const buttons = Object.keys(COLUMNS).map((name) => element("button", { name }, name));
    $("#attempts thead").append(element("tr", {}, ...buttons.map((button) =>
      element("th", { className: COLUMNS[button.name].className ?? "" }, button))));
    this.sorting = new Sorting(buttons, Object.keys(COLUMNS).indexOf("Outcome"), () => turn(0));
    // The browser gives the focus back to the node, which may show another attempt by now.
    $("#detail").onclose = () => {
      if (document.activeElement.matches("tr")) document.getElementById($("#detail").dataset.attempt)?.focus();
    };
    const open = (event) => showAttempt(this.find(event.target.closest("tr").id));
    $("#attempts tbody").onclick = open;
    $("#attempts tbody").onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // or the same key press would close the dialog
      open(event);
    };
  }

  find(id) {
    return this.job.attempts.find((attempt) => idOf(attempt) === id);
  }

  matching() {
    const kind = $("#kind").value;
    const words = $("#search").value.trim().toLowerCase();
    const ofKind = { all: () => true, backup: (a) => a.backup, printed: (a) => a.log }[kind]
      ?? ((a) => a.outcome === kind);
    const found = /^\d+$/.test(words)
      ? (a) => a.task === Number(words)
      : (a) => [a.stage.name, a.host, a.worker, a.error, a.log].some((text) => text.toLowerCase().includes(words));
    return this.job.attempts.filter((attempt) => ofKind(attempt) && (!words || found(attempt)));
  }

  draw(job) {
    this.job = job;
    const { rank, order = (a, b) => rank(a) - rank(b) } = Object.values(COLUMNS)[this.sorting.column];
    const rows = this.matching().sort((a, b) => this.sorting.sign * order(a, b) || took(b) - took(a));
    this.workers = new Set(rows.map((attempt) => attempt.worker));
    this.page = Math.max(0, Math.min(this.page, Math.ceil(rows.length / ROWS) - 1));
    const [first, last] = [this.page * ROWS, Math.min(rows.length, (this.page + 1) * ROWS)];
    $("#shown").textContent = rows.length ? `${count(first + 1)}–${count(last)} of ${count(rows.length)}` : "none";
    $("#previous").disabled = first === 0;
    $("#next").disabled = last === rows.length;
    keepingFocus(() => morphChildren($("#attempts tbody"), rows.slice(first, last).map((attempt) => element(
      "tr",
      { id: idOf(attempt), tabIndex: 0 },
      ...Object.values(COLUMNS).map(({ show, className = "" }) => element("td", { className }, show(attempt))),
    ))));
    const opened = $("#detail").open && this.find($("#detail").dataset.attempt);
    if (opened) describe(opened);
  }
}
