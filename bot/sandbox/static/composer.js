// The box that people type in.
import { h } from "./dom.js";
import { act, go, place, view } from "./state.js";

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: reject });
    reader.onload = () => resolve([file.name, reader.result.split(",")[1] ?? ""]);
    reader.readAsDataURL(file);
  });
}

export function composer(inThread) {
  const box = h("textarea", { rows: 1, ariaLabel: inThread ? "Reply" : "Message", placeholder: "Reply…" });
  const attached = h("small");
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.onchange = () => (attached.textContent = [...picker.files].map((file) => file.name).join(", "));

  function mention() {
    if (!box.value.includes("@touchline")) box.value = `@touchline ${box.value}`;
    box.focus();
  }

  box.onkeydown = (event) => {
    const typed = box.value.slice(0, box.selectionStart).match(/(?<!\w)@\w*$/)?.[0].toLowerCase();
    if (event.key === "Tab" && typed && "@touchline".startsWith(typed)) {
      event.preventDefault();
      box.setRangeText("@touchline ", box.selectionStart - typed.length, box.selectionStart, "end");
    } else if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      box.form.requestSubmit();
    }
  };

  async function send(event) {
    event.preventDefault();
    const [text, chosen] = [box.value.trim(), [...picker.files]];
    if (!text && !chosen.length) return;
    box.form.reset();
    picker.onchange();
    const files = Object.fromEntries(await Promise.all(chosen.map(encoded)));
    const posted = await act("say", { text, files, thread: inThread ? place.thread : null });
    if (!posted) box.value ||= text;
    // Touchline answers in a thread, so open the one that it will answer in.
    else if (!inThread && (/@touchline/i.test(text) || view.channel.startsWith("D"))) go({ thread: posted.ts });
  }

  return h("form.composer", { onsubmit: send }, box, h("div", {},
    h("button", { type: "button", onclick: mention }, "@touchline"),
    h("button", { type: "button", onclick: () => picker.click() }, "Attach"),
    attached, picker, h("button.primary", {}, "Send")));
}
