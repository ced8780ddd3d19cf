// Tables that sort by any column, and show their first rows until asked for all.
"use strict";

function setUpTable(table) {
  const body = table.tBodies[0];
  const few = Number(table.dataset.rows);
  let shown = few;
  const trim = () => [...body.rows].forEach((row, index) => (row.hidden = index >= shown));
  trim();

  if (body.rows.length > few) {
    const all = `Show all ${body.rows.length.toLocaleString("en")}`;
    const more = element("button", "more", all);
    more.onclick = () => {
      shown = shown === few ? Infinity : few;
      more.textContent = shown === few ? all : "Show fewer";
      trim();
      fitTables();
    };
    table.after(more);
  }

  if (!table.classList.contains("sortable")) return;
  const heads = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });
  heads.forEach((head, column) => {
    head.replaceChildren(element("button", "", head.textContent));
    head.onclick = () => {
      const numeric = "value" in body.rows[0].cells[column].dataset;
      const before = head.getAttribute("aria-sort");
      const descending = before ? before === "ascending" : numeric;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", descending ? "descending" : "ascending");
      const compare = numeric
        ? (a, b) => a.dataset.value - b.dataset.value
        : (a, b) => collator.compare(a.textContent, b.textContent);
      const cells = [...body.rows].map((row) => row.cells[column]);
      cells.sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
      body.append(...cells.map((cell) => cell.parentNode));
      trim();
    };
  });
}
