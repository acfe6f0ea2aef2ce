// Keys, and small comforts. Every page also works without this script.
const all = (selector) => [...document.querySelectorAll(selector)];

function moveRow(by) {
  const rows = all("[data-row]");
  const current = rows.indexOf(document.activeElement);
  rows[current < 0 ? 0 : current + by]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "j" || event.key === "k") {
    moveRow(event.key === "j" ? 1 : -1);
  } else if (event.key === "/") {
    event.preventDefault();
    document.querySelector("form :is(input, select)")?.focus();
  } else {
    all("[data-key]").find((control) => control.dataset.key === event.key)?.click();
  }
}

function toggleSteps(event) {
  const steps = all("#timeline details");
  const open = steps.some((step) => !step.open);
  for (const step of steps) step.open = open;
  event.target.textContent = open ? "Close all" : "Open all";
}

function openLinkedStep() {
  const step = document.querySelector("details:target");
  if (!step) return;
  step.open = true;
  step.querySelector("summary").focus();
}

// Empty filters are left out, so that an address is short enough to share.
function dropEmptyFilters({ formData }) {
  for (const [name, value] of [...formData]) {
    if (!value) formData.delete(name);
  }
}

document.addEventListener("keydown", onKey);
document.querySelector("form")?.addEventListener("formdata", dropEmptyFilters);
document.querySelector("#open-all")?.addEventListener("click", toggleSteps);
for (const step of all("#timeline details")) {
  step.querySelector("summary").addEventListener("click", () => history.replaceState(null, "", `#${step.id}`));
}
addEventListener("load", openLinkedStep);
addEventListener("hashchange", openLinkedStep);
