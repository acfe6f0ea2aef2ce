// The boxes that people type in: one for a new message, and one that edits a message.
import { h, toast } from "./dom.js";
import { act, go, upload } from "./state.js";

const BOT = "@touchline";
const MAX_FILE_MB = 50;
const composers = new Map();

// Enter submits its form, and Tab completes the bot's name.
function textBox(properties) {
  const box = h("textarea", { rows: 1, dir: "auto", ...properties });
  box.onkeydown = (event) => {
    const typed = box.value.slice(0, box.selectionStart).match(/(?<!\w)@\w*$/)?.[0].toLowerCase();
    if (event.key === "Tab" && typed && BOT.startsWith(typed)) {
      event.preventDefault();
      box.setRangeText(`${BOT} `, box.selectionStart - typed.length, box.selectionStart, "end");
    } else if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      box.form.requestSubmit();
    }
  };
  return box;
}

// A button that does not submit its form.
const plainButton = (label, onclick, properties) => h("button", { type: "button", onclick, ...properties }, label);

// The files that wait to be sent.
function attachments() {
  const list = h("ul.attached");
  function add(file) {
    if (file.size > MAX_FILE_MB * 1e6) {
      toast(`The sandbox takes files of up to ${MAX_FILE_MB} MB, and ${file.name} is larger.`);
      return;
    }
    const remove = plainButton("×", () => row.remove(), { ariaLabel: `Remove ${file.name}` });
    const row = h("li", { file }, h("span", {}, file.name), remove);
    list.append(row);
  }
  function takeAll() {
    const files = [...list.children].map((row) => row.file);
    list.replaceChildren();
    return files;
  }
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.onchange = () => {
    for (const file of picker.files) add(file);
    picker.value = ""; // or choosing the same file again would be no change
  };
  return { list, picker, add, takeAll };
}

function newComposer({ user, channel, thread }, placeholder) {
  const box = textBox({ ariaLabel: thread ? "Reply" : "Message", placeholder });
  const attached = attachments();

  function mention() {
    if (!box.value.includes(BOT)) box.value = `${BOT} ${box.value}`;
    box.focus();
  }

  async function say(text, files) {
    const uploaded = await Promise.all(files.map(upload));
    if (uploaded.includes(null)) return null;
    return act("say", { user, channel, thread, text, files: uploaded.map((file) => file.id) });
  }

  async function send(event) {
    event.preventDefault();
    const text = box.value.trim();
    const files = attached.takeAll();
    if (!text && !files.length) return;
    box.value = "";
    const posted = await say(text, files);
    if (!posted) {
      box.value ||= text;
      files.forEach(attached.add);
      return;
    }
    // Touchline answers in a thread, so open the one that it will answer in.
    const isForBot = text.toLowerCase().includes(BOT) || channel.startsWith("D");
    if (!thread && isForBot && box.isConnected) go({ thread: posted.ts });
  }

  return h("form.composer", { onsubmit: send }, box, attached.list, attached.picker, h("div", {},
    plainButton(BOT, mention),
    plainButton("Attach", () => attached.picker.click()),
    h("button.primary", {}, "Send")));
}

// Each person has a composer of their own in each channel and thread, so a draft stays where it was written.
export function composer(where, placeholder) {
  const key = JSON.stringify(where);
  if (!composers.has(key)) composers.set(key, newComposer(where, placeholder));
  return composers.get(key);
}

// `close` is called once the edit is saved or given up.
export function editor(post, close) {
  const box = textBox({ ariaLabel: "Edit message", value: post.typed });

  async function save(event) {
    event.preventDefault();
    const text = box.value.trim();
    if (!text && !post.files) toast("A message cannot be empty. Delete it instead.");
    else if (text === post.typed || (await act("edit", { ts: post.ts, text }))) close();
  }

  function closeOnEscape(event) {
    if (event.key === "Escape") close();
  }

  return h("form.composer.editor", { onsubmit: save, onkeydown: closeOnEscape }, box, h("div", {},
    plainButton("Cancel", close),
    h("button.primary", {}, "Save")));
}
