// Elements are built one by one and strings become text nodes, so nothing is ever parsed as HTML.
export function h(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const $ = (selector) => document.querySelector(selector);

// Redraw only the items that changed, so that open menus, selections and half-made clicks survive an update.
export function sync(parent, items, draw) {
  const drawn = new Map([...parent.children].map((child) => [child.drawnFrom, child]));
  const wanted = items.map((item) => {
    const drawnFrom = JSON.stringify(item);
    return drawn.get(drawnFrom) ?? Object.assign(draw(item), { drawnFrom });
  });
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  for (const [index, child] of wanted.entries()) {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index]);
  }
}

// A button that opens a list of choices, each a label, what to do, and perhaps a name for screen readers.
export function menu(label, face, choices) {
  const item = ([text, choose, ariaLabel]) => h("button", { role: "menuitem", ariaLabel, onclick: choose }, text);
  const list = h("div.menu", { popover: "auto", role: "menu", onclick: () => list.hidePopover() }, choices.map(item));
  const button = h("button", { ariaLabel: label, title: label, popoverTargetElement: list }, face);
  list.ontoggle = () => {
    const { left, top, bottom } = button.getBoundingClientRect();
    const fitsBelow = bottom + list.offsetHeight + 12 < innerHeight;
    list.style.left = `${Math.min(left, innerWidth - list.offsetWidth - 12)}px`;
    list.style.top = `${fitsBelow ? bottom + 4 : top - list.offsetHeight - 4}px`;
    list.classList.toggle("placed", list.matches(":popover-open"));
  };
  return h("span.opener", {}, button, list);
}

let fading;
export function toast(text, seconds = 5) {
  $("#toast").textContent = text;
  $("#toast").showPopover();
  clearTimeout(fading);
  if (seconds < Infinity) fading = setTimeout(() => $("#toast").hidePopover(), seconds * 1000);
}
