"use strict";
// Each chart point has a <title>, which works without this script but not by touch, and only after a wait.
const tooltip = document.getElementById("tooltip");
for (const title of document.querySelectorAll(".tip > title")) {
  title.parentNode.dataset.text = title.textContent;
  title.remove();
}

function nearestPoint(event) {
  let nearest = null;
  let least = 40;
  for (const point of event.target.closest("svg.chart")?.querySelectorAll(".tip") ?? []) {
    const box = point.getBoundingClientRect();
    const x = box.left + box.width / 2;
    const y = box.top + box.height / 2;
    const distance = Math.hypot(x - event.clientX, y - event.clientY);
    if (distance < least) [nearest, least] = [{ point, x, y }, distance];
  }
  return nearest;
}

function showTooltip(event) {
  const found = nearestPoint(event);
  document.querySelector(".tip.shown")?.classList.remove("shown");
  tooltip.hidden = !found;
  if (!found) return;
  found.point.classList.add("shown");
  tooltip.textContent = found.point.dataset.text;
  const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  const above = found.y - tooltip.offsetHeight - 14;
  tooltip.style.left = `${Math.max(8, Math.min(room, found.x - tooltip.offsetWidth / 2)) + scrollX}px`;
  tooltip.style.top = `${(above < 0 ? found.y + 14 : above) + scrollY}px`;
}
addEventListener("pointermove", showTooltip);
addEventListener("pointerdown", showTooltip);

addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of target.closest(".table").querySelectorAll("tbody tr")) {
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
});

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  for (const each of openedForPrint) each.open = true;
});
addEventListener("afterprint", () => {
  for (const each of openedForPrint) each.open = false;
});
