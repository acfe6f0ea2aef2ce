// The dialog that an app has opened in this tab.
import { blocks } from "./blocks.js";
import { $, h, sync } from "./dom.js";
import { act, view } from "./state.js";
import { textObject } from "./text.js";

async function submit(event) {
  event.preventDefault();
  const form = event.target;
  const data = new FormData(form);
  const values = Object.fromEntries(data);
  for (const { name } of form.querySelectorAll("[type=checkbox]")) values[name] = data.getAll(name);
  const errors = (await act("submit", { values })) ?? {};
  for (const input of form.querySelectorAll(".input")) {
    input.querySelector(".error").textContent = errors[input.querySelector("[name]").name] ?? "";
  }
}

function modalForm(modal) {
  const foot = h("div.actions", {}, h("button", { onclick: () => act("dismiss") }, textObject(modal.close) ?? "Cancel"));
  const form = h("form", { onsubmit: submit },
    h("h2", {}, textObject(modal.title)),
    h("div.stack", {}, blocks(modal.blocks, modal)),
    foot);
  for (const button of form.querySelectorAll("button")) button.type = "button";
  if (modal.submit) foot.append(h("button.primary", {}, textObject(modal.submit)));
  return form;
}

export function drawModal() {
  const dialog = $("#modal");
  dialog.oncancel = () => act("dismiss");
  sync(dialog, view.modal ? [view.modal] : [], modalForm);
  if (view.modal) dialog.showModal();
  else dialog.close();
}
