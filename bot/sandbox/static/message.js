// Messages, each with its author, files, reactions and the way into its thread.
import { attachment, blocks } from "./blocks.js";
import { editor } from "./composer.js";
import { h, menu, sync } from "./dom.js";
import { act, go, view } from "./state.js";
import { emoji, mrkdwn, time } from "./text.js";

const REACTIONS = ["x", "octagonal_sign", "eyes", "white_check_mark", "+1", "tada"];
const GROUP_SECONDS = 300; // replies by one author this close together share a byline

export function avatar(user, name = view.names[user]) {
  return h(`span.avatar.tint${view.people.indexOf(user)}`, { ariaHidden: "true" }, name[0]);
}

function file({ id, name, size, mimetype }) {
  const href = `/page/files/${id}`;
  const shown = /^image\/(png|jpeg|gif|webp)$/.test(mimetype)
    ? h("img", { src: href, alt: name })
    : [h("strong", {}, name), h("small", {}, size < 1000 ? `${size} bytes` : `${Math.round(size / 1000)} kB`)];
  return h("a.file", { href, download: name }, shown);
}

const isTombstone = (post) => post.subtype === "tombstone";
const authorName = (post) => post.username ?? view.names[post.user] ?? "App";
const react = (post, name) => act("react", { ts: post.ts, name });
const openThread = (post) => go({ thread: post.ts });

function picture(post) {
  if (isTombstone(post)) return h("span.avatar", { ariaHidden: "true" }, emoji("wastebasket"));
  if (post.app_id) return h("img.avatar", { src: "/shared/mark.svg", alt: "" });
  return avatar(post.user, authorName(post));
}

function byline(post) {
  return h("div.byline", {},
    h("strong", {}, authorName(post)),
    post.bot_id && h("span.badge", {}, "App"),
    h("time", {}, time(post.ts)),
    post.is_ephemeral && h("small", {}, "Only visible to you"));
}

function words(post) {
  if (post.blocks?.length) return blocks(post.blocks, post);
  return post.text && h("div.text", {}, mrkdwn(post.text), post.edited && h("small.edited", {}, "(edited)"));
}

function reactions(post) {
  const button = ({ name, users }) => h("button", {
    title: users.map((user) => view.names[user]).join(", "),
    ariaPressed: String(users.includes(view.user)),
    onclick: () => react(post, name),
  }, `${emoji(name)} ${users.length}`);
  return post.reactions?.length > 0 && h("div.reactions", {}, post.reactions.map(button));
}

function replies(post) {
  if (!post.reply_count) return null;
  const count = `${post.reply_count} ${post.reply_count === 1 ? "reply" : "replies"}`;
  return h("button.replies", { onclick: () => openThread(post) }, count, h("small", {}, post.session?.title));
}

function tools(post, inThread, edit) {
  function remove() {
    if (confirm("Delete this message? That cannot be undone.")) act("delete", { ts: post.ts });
  }
  return h("div.tools", {},
    menu("Add reaction", "React", REACTIONS.map((name) => [emoji(name), () => react(post, name), name])),
    !inThread && h("button", { onclick: () => openThread(post) }, "Reply in thread"),
    "typed" in post && [
      h("button", { ariaLabel: "Edit this message", onclick: edit }, "Edit"),
      h("button", { ariaLabel: "Delete this message", onclick: remove }, "Delete"),
    ]);
}

// `follows` says that the same author has just spoken, and `inThread` that it is drawn in the thread pane.
function message({ post, follows, inThread }, edit) {
  const article = h("article.message", {},
    !follows && picture(post),
    h("div.stack", {},
      !follows && !isTombstone(post) && byline(post),
      words(post),
      post.attachments?.map((part) => attachment(part, post)),
      post.files?.map(file),
      reactions(post),
      !inThread && replies(post)),
    !post.is_ephemeral && !isTombstone(post) && tools(post, inThread, edit));
  article.classList.toggle("streaming", post.streaming);
  article.classList.toggle("private", Boolean(post.is_ephemeral));
  article.classList.toggle("tombstone", isTombstone(post));
  return article;
}

function continues(before, post) {
  const author = (each) => `${each.user} ${each.username} ${each.is_ephemeral}`;
  return author(before) === author(post) && post.ts - before.ts < GROUP_SECONDS;
}

// A function that draws a list of messages in `parent`. One of them at a time can be open for editing.
export function messageList(parent, inThread) {
  let posts = [];
  let editing = null; // the message as it was when its editor opened, so that a new reply does not redraw the editor

  function setEditing(post) {
    editing = post;
    draw(posts);
    parent.querySelector(".editor textarea")?.focus();
  }

  function item(post, index) {
    if (post.ts === editing?.ts) return { post: editing, isEditing: true };
    const follows = inThread && index > 1 && continues(posts[index - 1], post);
    return { post, follows, inThread, viewer: view.user }; // links and reactions depend on the viewer
  }

  function element({ isEditing, ...shown }) {
    if (!isEditing) return message(shown, () => setEditing(shown.post));
    const form = editor(shown.post, () => setEditing(null));
    return h("article.message.editing", {}, picture(shown.post), h("div.stack", {}, form));
  }

  function draw(newest) {
    posts = newest;
    const canGoOn = posts.some((post) => post.ts === editing?.ts && "typed" in post);
    if (!canGoOn) editing = null;
    sync(parent, posts.map(item), element);
  }

  return draw;
}
