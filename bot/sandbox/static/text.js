// Slack's kinds of text: plain, mrkdwn, Markdown (which the server parses) and rich text.
import { h } from "./dom.js";
import { addressOf, placeOf, view } from "./state.js";

const EMOJI = new Map(Object.entries(await (await fetch("/page/emoji")).json()));
const STYLES = { "*": "strong", _: "em", "~": "s", bold: "strong", italic: "em", strike: "s", code: "code" };

// mrkdwn is not Markdown, so no Markdown parser reads it. Where two rules match at one place, the first wins.
const MRKDWN = new RegExp([
  /\n?```\n?(?<fenced>[^]+?)\n?```\n?/,
  /`(?<code>[^`\n]+)`/,
  /<(?<inside>[^<>\n]+)>/,
  /^(?:&gt;|>) ?(?<quoted>.*)\n?/,
  /(?<url>https?:\/\/(?:(?!&[lg]t;)[^\s<>])*[\w/])/,
  /(?<![\p{L}\p{N}])(?<mark>[*_~])(?<marked>\S(?:.*?\S)??)\k<mark>(?![\p{L}\p{N}])/u,
].map((rule) => rule.source).join("|"), "gmu");

export const emoji = (name) => EMOJI.get(name) ?? `:${name}:`;
export const time = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { timeStyle: "short" });
const withEmoji = (text) => text.replace(/:([\w+-]+):/g, (_, name) => emoji(name));
const decode = (text) => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
const mention = (sign, id) => h("span.mention", {}, sign + (view.names[id] ?? id));

// A permalink opens in this tab, as the same person.
export function link(href, children) {
  const linked = placeOf(href);
  if (linked) return h("a", { href: addressOf(linked) }, children);
  return /^(https?:|mailto:)/i.test(href) ? h("a", { href, target: "_blank", rel: "noreferrer" }, children) : children;
}

function date(seconds, format) {
  const moment = new Date(seconds * 1000);
  return format.replace(/\{(\w+)\}/g, (_, part) => {
    if (part.startsWith("time")) return time(seconds);
    if (part === "ago") return new Intl.RelativeTimeFormat().format(Math.round((moment - Date.now()) / 6e4), "minute");
    const isToday = part.endsWith("pretty") && moment.toDateString() === new Date().toDateString();
    return isToday ? "today" : moment.toLocaleDateString([], { dateStyle: part.includes("long") ? "full" : "medium" });
  });
}

// What stands between < and >.
function token(inside) {
  const [target, label] = decode(inside).split(/\|(.*)/);
  const [kind, id, format] = target.split("^");
  if (kind === "!date") return date(id, format ?? "");
  if (kind === "!subteam") return mention("@", id);
  if (/^[@#!]/.test(target)) return mention(target[0] === "#" ? "#" : "@", target.slice(1));
  return link(target, label ?? target);
}

function formatted({ fenced, code, inside, quoted, url, mark, marked }, verbatim) {
  if (fenced) return h("pre", {}, decode(fenced));
  if (code) return h("code", {}, decode(code));
  if (inside) return token(inside);
  if (url) return verbatim ? decode(url) : link(decode(url), decode(url));
  if (mark) return h(STYLES[mark], {}, mrkdwn(marked, verbatim));
  return h("blockquote", {}, mrkdwn(quoted, verbatim));
}

// Slack makes no link of a bare URL in text that is `verbatim`.
export function mrkdwn(text, verbatim = false) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(MRKDWN)) {
    parts.push(withEmoji(decode(text.slice(done, match.index))), formatted(match.groups, verbatim));
    done = match.index + match[0].length;
  }
  return [parts, withEmoji(decode(text.slice(done)))];
}

export function textObject(object) {
  if (object?.type === "mrkdwn") return mrkdwn(object.text, object.verbatim);
  return object && (object.emoji === false ? object.text : withEmoji(object.text));
}

export function markdown(node) {
  if (Array.isArray(node)) return node.map(markdown);
  if (typeof node === "string") {
    return node.split(/<([@#!][\w^]+)>/).map((part, index) => (index % 2 ? token(part) : withEmoji(part)));
  }
  const { tag, children, href, align, start, checked } = node;
  if (tag === "a") return link(href, markdown(children));
  if (tag === "pre" || tag === "code") return h(tag, {}, children);
  const box = checked !== null && h("input", { type: "checkbox", checked, disabled: true });
  const element = h(tag, { align, start: start ?? 1 }, box, markdown(children));
  if (tag === "ul" || tag === "ol") element.dir = "auto";
  return tag === "table" ? h("div.wide", {}, element) : element;
}

function richList({ style, elements, offset = 0, indent = 0 }) {
  const items = elements.map((item) => h("li", {}, richText(item)));
  const list = h(style === "ordered" ? "ol" : "ul", { start: offset + 1, dir: "auto" }, items);
  list.style.marginInlineStart = `${indent * 22}px`;
  return list;
}

const RICH = {
  rich_text_section: (part) => h("div", {}, part.elements.map(richText)),
  rich_text_preformatted: (part) => h("pre", {}, part.elements.map(richText)),
  rich_text_quote: (part) => h("blockquote", {}, part.elements.map(richText)),
  rich_text_list: richList,
  link: (part) => link(part.url, part.text ?? part.url),
  user: (part) => mention("@", part.user_id),
  usergroup: (part) => mention("@", part.usergroup_id),
  broadcast: (part) => mention("@", part.range),
  channel: (part) => mention("#", part.channel_id),
  emoji: (part) => emoji(part.name),
  date: (part) => date(part.timestamp, part.format),
};

export function richText(part) {
  const styles = Object.keys(STYLES).filter((style) => part.style?.[style]);
  return styles.reduce((inner, style) => h(STYLES[style], {}, inner), RICH[part.type]?.(part) ?? part.text);
}
