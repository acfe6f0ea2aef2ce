// The frame: sidebar, channel and thread pane.
import { blocks } from "./blocks.js";
import { composer } from "./composer.js";
import { $, h, sync } from "./dom.js";
import { avatar, messageList } from "./message.js";
import { drawModal } from "./modal.js";
import { act, go, place, view, watch } from "./state.js";

const STATUS = { processing: "Touchline is working…", suspended: "Touchline is waiting for a person" };
const drawChannelMessages = messageList($("#channel .messages"), false);
const drawThreadMessages = messageList($("#thread .messages"), true);
const seen = {}; // how many messages each channel had when it was last open
let lastPlace;

const isHome = () => place.channel === "home";
const title = (channel) => (channel.is_im ? "Touchline" : `# ${channel.name}`);

function placeRow({ heading, id, label, current, unread }) {
  if (heading) return h("h2", {}, heading);
  const onclick = () => go({ channel: id, thread: "" });
  return h("button", { ariaCurrent: String(current), className: unread ? "unread" : "", onclick }, label);
}

function drawSidebar() {
  const row = (channel) => {
    const current = channel.id === view.channel && !isHome();
    if (current || !(channel.id in seen)) seen[channel.id] = channel.count;
    return { id: channel.id, label: title(channel), current, unread: channel.count > seen[channel.id] };
  };
  const rows = [
    { heading: "Channels" },
    ...view.channels.filter((channel) => !channel.is_im).map(row),
    { heading: "Apps" },
    ...view.channels.filter((channel) => channel.is_im).map(row),
    { id: "home", label: "App Home", current: isHome() },
  ];
  sync($("#places"), rows, placeRow);
  sync($("#people"), view.people.map((user) => [user, user === view.user]), ([user, current]) =>
    h("button", { ariaPressed: String(current), onclick: () => go({ user }) }, avatar(user), view.names[user]));
}

function drawComposer(parent, thread, placeholder) {
  const where = { user: view.user, channel: view.channel, thread };
  sync(parent, [where], () => composer(where, placeholder));
}

async function suggest(label) {
  const posted = await act("suggest", { label });
  if (posted) go({ channel: posted.channel, thread: posted.thread_ts ?? posted.ts });
}

function drawChannel() {
  const channel = view.channels.find(({ id }) => id === view.channel);
  $("#channel").hidden = isHome();
  $("#channel h2").textContent = title(channel);
  $("#channel").classList.toggle("empty", !view.messages.length);
  $("#welcome p").textContent = channel.is_im ? "Ask anything here." : "Mention @touchline below, and it answers in a thread.";
  drawChannelMessages(view.messages);
  drawComposer($("#channel footer"), "", `Message ${title(channel).replace(" ", "")}`);
  if (channel.has_bot) {
    sync($("#suggestions"), view.suggestions, (label) => h("button", { onclick: () => suggest(label) }, label));
  } else {
    sync($("#suggestions"), [null], () => h("button", { onclick: () => act("invite") }, "Invite Touchline to this channel"));
  }
}

function drawHome() {
  $("#home").hidden = !isHome();
  sync($("#home .scroll"), isHome() && view.home ? [view.home] : [], (home) => h("div.stack", {}, blocks(home.blocks, home)));
}

function drawHints() {
  sync($("#handover"), view.handover ? [view.handover] : [], ({ reason, users }) => h("div", {},
    h("span", {}, reason),
    users.map((user) => h("button", { onclick: () => go({ user }) }, `Switch to ${view.names[user]}`))));

  const ask = (question) => act("say", { text: `@touchline ${question}`, thread: view.thread[0].ts });
  sync($("#questions"), view.questions, (question) => h("button", { onclick: () => ask(question) }, `Ask: ${question}`));
}

function statusLine(status) {
  const isWorking = status === "processing";
  return h("div", {},
    h("i", { className: isWorking ? "in_progress" : "pending" }),
    STATUS[status],
    isWorking && h("button", { onclick: () => act("stop", { thread: view.thread[0].ts }) }, "Stop"));
}

function drawThread() {
  const [root] = view.thread;
  const session = root?.session;
  $("#thread").hidden = !root;
  $("#thread h2").textContent = session?.title || "Thread";
  drawThreadMessages(view.thread);
  drawHints();
  sync($("#status"), STATUS[session?.status] ? [session.status] : [], statusLine);
  if (root) drawComposer($("#thread footer"), root.ts, "Reply…");
}

function draw() {
  const hasMoved = JSON.stringify(place) !== lastPlace;
  lastPlace = JSON.stringify(place);
  const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 60;
  const following = [$("#channel .scroll"), $("#thread .scroll")].filter((box) => hasMoved || isAtEnd(box));

  sync($("#banner"), view.notes, (note) => h("span", {}, note));
  drawSidebar();
  drawChannel();
  drawHome();
  drawThread();
  drawModal();

  for (const box of following) box.scrollTop = box.scrollHeight;
  if (hasMoved) $('#places [aria-current="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (hasMoved && isHome()) act("home");
}

// The first click of a double click has acted already, and may have put another button under the pointer.
function ignoreSecondClick(event) {
  if (event.detail > 1 && event.target.closest("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

addEventListener("click", ignoreSecondClick, { capture: true });
$("#close-thread").onclick = () => go({ thread: "" });
watch(draw);
