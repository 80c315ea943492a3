"use strict";
const form = document.getElementById("filters");

// A row or finding is shown if it, or its unit's heading, fits the filters.
function filterUnit(section, text, level, kind) {
  const has = (element) => element.textContent.toLowerCase().includes(text);
  const named = has(section.querySelector(".about"));
  let any = false;
  for (const item of section.querySelectorAll("[data-kind]")) {
    const itemLevel = item.dataset.level ?? section.dataset.level;
    item.hidden = !((named || has(item)) && (!level || itemLevel === level) && (!kind || item.dataset.kind === kind));
    any ||= !item.hidden;
  }
  for (const details of section.querySelectorAll("details")) {
    details.open = Boolean(text || kind);
  }
  section.hidden = !any && Boolean(text || level || kind);
}

function filter() {
  const { text, level, kind } = form.elements;
  const rows = [...document.querySelectorAll("[data-unit]")];
  for (const row of rows) {
    const section = document.getElementById(row.dataset.unit);
    filterUnit(section, text.value.trim().toLowerCase(), level.value, kind.value);
    row.hidden = section.hidden;
  }
  form.elements.shown.value = rows.filter((row) => !row.hidden).length + " of " + rows.length + " units";
}

// The filters are kept in the address, so that a link can show the same view.
if (form) {
  for (const [name, value] of new URLSearchParams(location.search)) {
    if (["text", "level", "kind"].includes(name)) form.elements[name].value = value;
  }
  form.hidden = false;
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    filter();
    history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)));
  });
  filter();
}
