// The list of jobs: search, filter and sort.

// Returns the function that takes the rows of a document.
function indexView() {
  let rows = [];
  const sorting = new Sorting([...document.querySelectorAll("#jobs th button")], -1, draw);

  function order(a, b) {
    if (sorting.column < 0) return 0;
    const [first, second] = [a, b].map((row) => row.cells[sorting.column]);
    const byRank = first.dataset.rank - second.dataset.rank;
    return sorting.sign * (Number.isNaN(byRank) ? compare(first.textContent, second.textContent) : byRank);
  }

  function draw() {
    const state = $("#state").value;
    const words = $("#search").value.toLowerCase().split(/\s+/);
    const shown = rows.filter((row) => (!state || row.dataset.state === state)
      && words.every((word) => row.textContent.toLowerCase().includes(word)));
    keepingFocus(() => morphChildren($("#rows"), shown.sort(order).map((row) => row.cloneNode(true))));
    $("#jobs table").hidden = !rows.length;
    $("#jobs .empty").hidden = shown.length > 0;
    if (rows.length) $("#jobs .empty").textContent = "No job matches.";
  }

  $("#state").onchange = $("#search").oninput = draw;
  addEventListener("pageshow", draw); // Going back restores the two controls without an event.
  $("#tally").onclick = ({ target: { value } }) => {
    if (!value) return;
    $("#state").value = $("#state").value === value ? "" : value;
    draw();
  };
  return async (source) => () => {
    rows = [...source.getElementById("rows").rows].map((row) => row.cloneNode(true));
    draw();
  };
}
