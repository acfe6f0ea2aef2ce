// The frame: sidebar, channel, thread pane and modal.
import { blocks } from "./blocks.js";
import { composer } from "./composer.js";
import { $, h, sync } from "./dom.js";
import { avatar, message } from "./message.js";
import { act, go, place, view, watch } from "./state.js";
import { textObject } from "./text.js";

const STATUS = { processing: "Touchline is working…", suspended: "Touchline is waiting for a person" };
const seen = {}; // how many messages each channel had when it was last open
const isHome = () => place.channel === "home";
const title = (channel) => (channel.is_im ? "Touchline" : `# ${channel.name}`);
let lastPlace;

function drawSidebar() {
  const row = (channel) => {
    const current = channel.id === view.channel && !isHome();
    if (current || !(channel.id in seen)) seen[channel.id] = channel.count;
    return { id: channel.id, label: title(channel), current, unread: channel.count > seen[channel.id] };
  };
  const rows = [
    { heading: "Channels" }, ...view.channels.filter((channel) => !channel.is_im).map(row),
    { heading: "Apps" }, ...view.channels.filter((channel) => channel.is_im).map(row),
    { id: "home", label: "App Home", current: isHome() },
  ];
  sync($("#places"), rows, ({ heading, id, label, current, unread }) => heading
    ? h("h2", {}, heading)
    : h("button", { ariaCurrent: String(current), className: unread ? "unread" : "", onclick: () => go({ channel: id, thread: "" }) }, label));
  sync($("#people"), view.people.map((user) => [user, user === view.user]), ([user, current]) =>
    h("button", { ariaPressed: String(current), onclick: () => go({ user }) }, avatar(user), view.names[user]));
}

function drawMessages(parent, posts, inThread) {
  const author = (post) => `${post.user} ${post.username} ${post.is_ephemeral}`;
  const items = posts.map((post, index) => {
    const before = posts[index - 1];
    const follows = inThread && index > 1 && author(before) === author(post) && post.ts - before.ts < 300;
    return { ...post, inThread, follows };
  });
  sync(parent, items, message);
}

function drawChannel() {
  const channel = view.channels.find(({ id }) => id === view.channel);
  const list = $("#channel .messages");
  $("#channel").classList.toggle("home", isHome());
  $("#channel h2").textContent = isHome() ? "App Home" : title(channel);
  $("#channel textarea").placeholder = `Message ${title(channel).replace(" ", "")}`;
  if (isHome()) sync(list, view.home ? [view.home] : [], (home) => h("div.stack", {}, blocks(home.blocks, home)));
  else if (view.messages.length) drawMessages(list, view.messages, false);
  else sync(list, [channel], () => h("div.empty", {}, h("h3", {}, "Put the team to work"),
    channel.is_im ? "Ask anything here." : "Mention @touchline below, and it answers in a thread."));

  const suggest = async (label) => {
    const posted = await act("suggest", { label });
    if (posted) go({ channel: posted.channel, thread: posted.thread_ts ?? posted.ts });
  };
  if (channel.has_bot) sync($("#suggestions"), view.suggestions, (label) => h("button", { onclick: () => suggest(label) }, label));
  else sync($("#suggestions"), [null], () => h("button", { onclick: () => act("invite") }, "Invite Touchline to this channel"));
}

// The posts in the open thread that can still be approved, each as the mrkdwn of its blocks.
function openCards() {
  const canApprove = (block) => block.type === "actions" && block.elements.some((each) => each.action_id === "approve");
  const words = (block) => (block.type === "context" ? block.elements[0].text : block.text?.text);
  return view.thread.filter((post) => post.blocks?.some(canApprove)).map((post) => post.blocks.map(words).join("\n"));
}

// Why an open card needs someone else, and who that could be.
function handover(card) {
  const others = view.people.filter((user) => user !== view.user);
  if (card.match(/so far: .*/)?.[0].includes(view.user)) {
    return { reason: `${view.names[view.user]} has approved, and it takes more than one person.`, users: others };
  }
  const approver = others.find((user) => card.includes(`Waiting for <@${user}> ·`));
  return approver && { reason: `This waits for ${view.names[approver]}.`, users: [approver] };
}

// Nobody expects that the other person is themselves too, or that a card can be asked about.
function drawHints() {
  const cards = openCards();
  sync($("#handover"), cards.map(handover).filter(Boolean).slice(0, 1), ({ reason, users }) => h("div", {},
    h("span", {}, reason),
    users.map((user) => h("button", { onclick: () => go({ user }) }, `Switch to ${view.names[user]}`))));

  const isOpen = (tool) => cards.some((card) => card.includes(`\`${tool}\``));
  const wasAsked = (question) => view.thread.some((post) => post.text.includes(question));
  const isCopy = view.thread[0]?.app_id;
  const questions = Object.entries(view.questions).filter(([tool, question]) => !isCopy && isOpen(tool) && !wasAsked(question));
  const ask = (question) => act("say", { text: `@touchline ${question}`, files: {}, thread: place.thread });
  sync($("#questions"), questions, ([, question]) => h("button", { onclick: () => ask(question) }, `Ask: ${question}`));
}

function drawThread() {
  const session = view.thread[0]?.session;
  $("#thread").hidden = !view.thread.length;
  $("#thread h2").textContent = session?.title || "Thread";
  drawMessages($("#thread .messages"), view.thread, true);
  sync($("#status"), STATUS[session?.status] ? [session.status] : [], (status) => h("div", {},
    h("i", { className: status === "processing" ? "in_progress" : "pending" }), STATUS[status],
    status === "processing" && h("button", { onclick: () => act("stop", { thread: place.thread }) }, "Stop")));
}

function modalForm(modal) {
  async function submit(event) {
    event.preventDefault();
    const data = new FormData(event.target);
    const values = Object.fromEntries(data);
    for (const { name } of event.target.querySelectorAll("[type=checkbox]")) values[name] = data.getAll(name);
    const errors = (await act("submit", { values })) ?? {};
    for (const input of event.target.querySelectorAll(".input")) {
      input.querySelector(".error").textContent = errors[input.querySelector("[name]").name] ?? "";
    }
  }
  const form = h("form", { onsubmit: submit },
    h("h2", {}, textObject(modal.title)),
    h("div.stack", {}, blocks(modal.blocks, modal)),
    h("div.actions", {}, h("button", { onclick: () => act("dismiss") }, textObject(modal.close) ?? "Cancel")));
  for (const button of form.querySelectorAll("button")) button.type = "button";
  if (modal.submit) form.lastChild.append(h("button.primary", {}, textObject(modal.submit)));
  return form;
}

function draw() {
  const here = JSON.stringify(place);
  const scrolls = [...document.querySelectorAll(".scroll")];
  const hasMoved = here !== lastPlace;
  const following = scrolls.filter((box) => hasMoved || box.scrollHeight - box.scrollTop - box.clientHeight < 60);
  if (hasMoved && isHome()) act("home");
  lastPlace = here;
  sync($("#banner"), view.notes, (note) => h("span", {}, note));
  drawSidebar();
  if (hasMoved) $('#places [aria-current="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
  drawChannel();
  drawThread();
  drawHints();
  sync($("#modal"), view.modal ? [view.modal] : [], modalForm);
  if (view.modal) $("#modal").showModal();
  else $("#modal").close();
  if (!isHome()) for (const box of following) box.scrollTop = box.scrollHeight;
}

$("#channel").append(composer(false));
$("#thread").append(composer(true));
$("#close-thread").onclick = () => go({ thread: "" });
$("#modal").oncancel = () => act("dismiss");
watch(draw);
