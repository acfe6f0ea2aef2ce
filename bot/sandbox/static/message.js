// One message, with its author, files, reactions and the way into its thread.
import { attachment, blocks } from "./blocks.js";
import { h, menu } from "./dom.js";
import { act, go, view } from "./state.js";
import { emoji, mrkdwn, time } from "./text.js";

const REACTIONS = ["x", "octagonal_sign", "eyes", "white_check_mark", "+1", "tada"];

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

// `follows` says that the same author has just spoken; `inThread` that it is drawn in the thread pane.
export function message({ follows, inThread, ...post }) {
  const name = post.username ?? view.names[post.user] ?? "App";
  const react = (name) => act("react", { ts: post.ts, name });
  const open = () => go({ thread: post.ts });
  const replies = post.reply_count > 0 && `${post.reply_count} ${post.reply_count === 1 ? "reply" : "replies"}`;
  const article = h("article.message", {},
    !follows && (post.app_id ? h("img.avatar", { src: "/static/mark.svg", alt: "" }) : avatar(post.user, name)),
    h("div.stack", {},
      !follows && h("div.byline", {},
        h("strong", {}, name), post.bot_id && h("span.badge", {}, "App"), h("time", {}, time(post.ts)),
        post.is_ephemeral && h("small", {}, "Only visible to you")),
      post.blocks?.length ? blocks(post.blocks, post) : post.text && h("div.text", {}, mrkdwn(post.text)),
      post.attachments?.map((part) => attachment(part, post)),
      post.files?.map(file),
      post.reactions && h("div.reactions", {}, post.reactions.map(({ name, users }) =>
        h("button", { title: users.map((user) => view.names[user]).join(", "), onclick: () => react(name) },
          `${emoji(name)} ${users.length}`))),
      !inThread && replies && h("button.replies", { onclick: open }, replies, h("small", {}, post.session?.title))),
    !post.is_ephemeral && h("div.tools", {},
      menu("Add reaction", "React", REACTIONS.map((name) => [emoji(name), () => react(name), name])),
      !inThread && h("button", { onclick: open }, "Reply in thread")));
  article.classList.toggle("streaming", post.streaming);
  article.classList.toggle("private", Boolean(post.is_ephemeral));
  return article;
}
