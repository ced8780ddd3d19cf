// On a phone, a table that is too wide shows each row as a block, with its columns' titles inside.
"use strict";

function fitTables() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    table.classList.remove("stacked");
    const holder = table.parentNode;
    if (innerWidth > 700 || holder.scrollWidth <= holder.clientWidth) continue;
    const titles = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent);
    for (const cell of table.querySelectorAll("tbody td:not([colspan])")) {
      if (titles[cell.cellIndex]) cell.dataset.title = titles[cell.cellIndex];
    }
    table.classList.add("stacked");
  }
}

fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true);
