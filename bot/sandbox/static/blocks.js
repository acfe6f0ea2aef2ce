// Block Kit. `source` is the message or view that holds the blocks.
import { h, menu } from "./dom.js";
import { act } from "./state.js";
import { link, markdown, mrkdwn, richText, textObject } from "./text.js";

const COLOURS = { good: "#2eb67d", warning: "#e0a020", danger: "#d0342c" };

function control(element, block, source) {
  const click = (option) => {
    if (element.confirm && !confirm(element.confirm.text.text)) return;
    act("click", { source, block: block.block_id, control: element, option });
  };
  if (element.type === "overflow") {
    return menu("More options", "⋯", element.options.map((option) => [textObject(option.text), () => click(option)]));
  }
  if (element.type !== "button") return unsupported(element);
  const button = h("button", { className: element.style ?? "", onclick: () => click() }, textObject(element.text));
  return link(element.url, button);
}

function checkboxes(name, { options, initial_options: ticked = [] }) {
  return options.map(({ value, text, description }) => h("label.choice", {},
    h("input", { type: "checkbox", name, value, checked: ticked.some((option) => option.value === value) }),
    h("span", {}, textObject(text), description && h("small", {}, textObject(description)))));
}

function field(name, element) {
  const value = element.initial_value ?? element.initial_option?.value ?? "";
  const placeholder = element.placeholder?.text ?? "";
  const options = element.options?.map((option) => h("option", { value: option.value }, option.text.text));
  const box = options
    ? h("select", { name }, h("option", { value: "" }, placeholder), options)
    : h(element.multiline ? "textarea" : "input", { name, placeholder, rows: 5, maxLength: element.max_length ?? 3000 });
  box.value = value;
  return box;
}

function input({ block_id: name, element, label, hint, optional }) {
  const caption = h("span", {}, h("strong", {}, textObject(label)), optional && " (optional)");
  const body = element.type === "checkboxes"
    ? h("fieldset", {}, h("legend", {}, caption), checkboxes(name, element))
    : h("label", {}, caption, field(name, element));
  return h("div.input", {}, body, h("small", {}, textObject(hint)), h("small.error", { role: "alert" }));
}

function plan({ title, tasks = [] }) {
  const rows = tasks.map((task) => h("li", {}, h("i", { className: task.status, role: "img", ariaLabel: task.status }), task.title));
  return h("div.plan", {}, h("strong", {}, title.text ?? title), h("ul", {}, rows));
}

const unsupported = (part) => h("div.context", {}, `The sandbox cannot draw “${part.type}”.`);
const fields = (items) => items?.length > 0 && h("div.fields", {}, items.map((item) => h("div", {}, item)));

const BLOCKS = {
  markdown: (block) => h("div.markdown", {}, markdown(block.tree)),
  rich_text: (block) => h("div.text", {}, block.elements.map(richText)),
  header: (block) => h("h3", {}, textObject(block.text)),
  divider: () => h("hr"),
  context: (block) => h("div.context.text", {}, block.elements.map((part) => h("span", {}, part.text ? textObject(part) : part.alt_text))),
  actions: (block, source) => h("div.actions", {}, block.elements.map((element) => control(element, block, source))),
  section: (block, source) => h("div.section", {},
    h("div.text", {}, textObject(block.text), fields(block.fields?.map(textObject))),
    block.accessory && h("div.actions", {}, control(block.accessory, block, source))),
  input,
  plan,
};

export function blocks(list, source) {
  return list.map((block) => (BLOCKS[block.type] ?? unsupported)(block, source));
}

export function attachment(part, source) {
  const body = h("div.attachment.stack", {},
    part.author_name && h("div.context", {}, part.author_name),
    part.title && h("strong", {}, link(part.title_link, mrkdwn(part.title))),
    part.text && h("div.text", {}, mrkdwn(part.text)),
    fields(part.fields?.map((field) => [h("strong", {}, field.title), h("div.text", {}, mrkdwn(String(field.value)))])),
    blocks(part.blocks ?? [], source),
    part.footer && h("div.context", {}, h("span", {}, mrkdwn(part.footer))));
  if (!body.hasChildNodes()) body.append(part.fallback ?? "");
  body.style.borderColor = COLOURS[part.color] ?? part.color?.replace(/^#?/, "#") ?? "";
  return [part.pretext && h("div.text", {}, mrkdwn(part.pretext)), body];
}
