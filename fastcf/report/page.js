// Adds sorting, search and download to each table. The page is whole without it.
// What students wrote is only ever read or set as text.
"use strict";

const ROWS_AT_FIRST = 40;
const MOST_ROWS_ON_PAPER = 500;
const MOST_CARDS_ON_PAPER = 24;
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// A row's label is its first text, without a note such as a flag.
function textOf(cell) {
  const isLabel = cell.tagName === "TH" && cell.firstElementChild?.tagName === "SMALL";
  return (isLabel ? cell.firstChild : cell).textContent.trim();
}

function sortKey(cell) {
  return "v" in cell.dataset ? parseFloat(cell.dataset.v) : textOf(cell);
}

// Cells with no number come last in either direction.
function compare(a, b, direction) {
  if (typeof a === "string") return direction * collator.compare(a, b);
  return isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : direction * (a - b);
}

// A spreadsheet would run text that starts like a formula, so that gets an apostrophe.
function quoted(text) {
  const isFormula = /^\s*[=+\-@]/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function toCsv(headings, rows) {
  const parts = headings.map((th) => (th.dataset.parts ? JSON.parse(th.dataset.parts) : [textOf(th)]));
  const fields = (cell, column) => {
    if (!parts[column].length) return [];
    if ("texts" in cell.dataset) return JSON.parse(cell.dataset.texts).map(quoted);
    if (!("v" in cell.dataset)) return [quoted(textOf(cell))];
    const numbers = cell.dataset.v.split(",");
    const isNamed = parts[column].length > numbers.length;
    return isNamed ? [quoted(cell.querySelector(".name")?.textContent ?? ""), ...numbers] : numbers;
  };
  const lines = [parts.flat().map(quoted), ...rows.map((row) => [...row.cells].flatMap(fields))];
  // The byte order mark tells Excel that this is UTF-8.
  return "\ufeff" + lines.map((line) => line.join(",") + "\r\n").join("");
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function folded(text) {
  return text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
}

// 0 for a row whose label is just what was typed, 1 for one that contains it, and 2 for any other.
function closeness(row, wanted) {
  const labels = [...row.querySelectorAll("th, th small, .name")].map((part) => folded(textOf(part)));
  const bare = wanted.replace(/^(student|question|q\.?)\s*(?=\S)/, ""); // as a card names it
  if (labels.some((label) => label === wanted || label.replace(/^q\.?\s*(?=\d)/, "") === bare)) return 0;
  return labels.some((label) => label.includes(wanted)) ? 1 : 2;
}

// A box that scrolls sideways stops `position: sticky` from following the page.
function keepHeadingsInView() {
  for (const head of document.querySelectorAll("thead")) {
    const { top, height } = head.parentElement.getBoundingClientRect();
    const offset = Math.max(0, Math.min(-top, height - 2 * head.offsetHeight));
    head.style.setProperty("--scrolled", `${offset}px`);
  }
}

function enhance(table) {
  const { name } = table.dataset;
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  let rows = [...body.rows];
  let showsAll = rows.length <= 1.5 * ROWS_AT_FIRST;

  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: `Search ${name}` });
  const save = element("button", { type: "button", textContent: "Download CSV" });
  const more = element("button", { type: "button", className: "more" });
  const status = element("span", { className: "note", role: "status" });
  const cut = element("p", { className: "note on-paper" });
  const tools = element("div", { className: "tools" });
  tools.append(search, save, status);
  table.parentElement.before(tools);
  table.parentElement.after(more, cut);

  function refresh() {
    const wanted = folded(search.value.trim());
    const ranked = rows.map((row) => [wanted ? closeness(row, wanted) : 0, row]).sort(([a], [b]) => a - b);
    if (ranked.some(([, row], at) => row !== body.rows[at])) body.replaceChildren(...ranked.map(([, row]) => row));
    let found = 0;
    for (const [rank, row] of ranked) {
      row.hidden = rank > 1;
      found += !row.hidden;
      row.classList.toggle("later", !showsAll && found > ROWS_AT_FIRST);
    }
    status.textContent = wanted ? `${found} of ${rows.length} rows match` : "";
    table.classList.toggle("long", found > MOST_ROWS_ON_PAPER);
    cut.hidden = showsAll || found <= MOST_ROWS_ON_PAPER;
    cut.textContent = `These are the first ${ROWS_AT_FIRST} of ${found.toLocaleString("en")} rows. To print them all, show them all first.`;
    more.hidden = showsAll || found <= ROWS_AT_FIRST;
    more.textContent = `Show all ${found.toLocaleString("en")} rows`;
  }

  function sortBy(heading) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    rows = rows
      .map((row) => [sortKey(row.cells[heading.cellIndex]), row])
      .sort(([a], [b]) => compare(a, b, direction))
      .map(([, row]) => row);
    refresh();
  }

  for (const heading of headings.filter((th) => th.dataset.parts !== "[]")) {
    const button = element("button", { type: "button" });
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sortBy(heading));
  }
  search.addEventListener("input", refresh);
  save.addEventListener("click", () => download(name, toCsv(headings, rows.filter((row) => !row.hidden))));
  more.addEventListener("click", () => {
    showsAll = true;
    refresh();
  });
  refresh();
}

// Long tables are cut short from the start, since laying them out whole takes seconds.
document.documentElement.classList.add("starting");
addEventListener("DOMContentLoaded", () => {
  document.documentElement.classList.remove("starting");
  document.querySelectorAll("table[data-name]").forEach(enhance);
});

addEventListener("scroll", keepHeadingsInView, { passive: true });

// A closed list would be missing from the paper, and a long one would swamp it.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) {
    const list = details.lastElementChild;
    details.open ||= list.childElementCount <= (list.matches(".people") ? MOST_ROWS_ON_PAPER : MOST_CARDS_ON_PAPER);
  }
});
