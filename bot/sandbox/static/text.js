// Slack's kinds of text: plain, mrkdwn, Markdown (which the server parses) and rich text.
import { h } from "./dom.js";
import { view } from "./state.js";

const EMOJI = new Map(Object.entries({
  x: "❌", octagonal_sign: "🛑", eyes: "👀", white_check_mark: "✅", "+1": "👍", thumbsup: "👍", "-1": "👎", tada: "🎉",
  heavy_check_mark: "✔️", warning: "⚠️", rotating_light: "🚨", fire: "🔥", no_entry: "⛔", no_entry_sign: "🚫",
  hourglass: "⌛", hourglass_flowing_sand: "⏳", stopwatch: "⏱️", alarm_clock: "⏰", calendar: "📆", bell: "🔔",
  question: "❓", grey_question: "❔", exclamation: "❗", information_source: "ℹ️", lock: "🔒", key: "🔑", mag: "🔍",
  memo: "📝", pencil2: "✏️", wrench: "🔧", gear: "⚙️", rocket: "🚀", robot_face: "🤖", wave: "👋", raised_hand: "✋",
  speech_balloon: "💬", bulb: "💡", paperclip: "📎", link: "🔗", pushpin: "📌", shield: "🛡️", moneybag: "💰",
  red_circle: "🔴", large_green_circle: "🟢", large_yellow_circle: "🟡", white_circle: "⚪", repeat: "🔁", pray: "🙏",
  arrows_counterclockwise: "🔄", leftwards_arrow_with_hook: "↩️", double_vertical_bar: "⏸️", fast_forward: "⏩",
  arrow_forward: "▶️", heavy_minus_sign: "➖", wastebasket: "🗑️",
}));
const STYLES = { "*": "strong", _: "em", "~": "s", bold: "strong", italic: "em", strike: "s", code: "code" };
const MRKDWN = /\n?```\n?([^]+?)\n?```\n?|`([^`\n]+)`|<([^<>\n]+)>|^(?:&gt;|>) ?(.*)\n?|(?<![\p{L}\p{N}])([*_~])(\S(?:.*?\S)??)\5(?![\p{L}\p{N}])/gmu;

export const emoji = (name) => EMOJI.get(name) ?? `:${name}:`;
export const time = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { timeStyle: "short" });
const withEmoji = (text) => text.replace(/:([\w+-]+):/g, (_, name) => emoji(name));
const decode = (text) => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
const mention = (sign, id) => h("span.mention", {}, sign + (view.names[id] ?? id));

export function link(href, children) {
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

export function mrkdwn(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(MRKDWN)) {
    const [whole, fenced, code, inside, quoted, mark, marked] = match;
    parts.push(withEmoji(decode(text.slice(done, match.index))));
    if (fenced || code) parts.push(h(fenced ? "pre" : "code", {}, decode(fenced ?? code)));
    else if (inside) parts.push(token(inside));
    else parts.push(h(mark ? STYLES[mark] : "blockquote", {}, mrkdwn(marked ?? quoted)));
    done = match.index + whole.length;
  }
  return [parts, withEmoji(decode(text.slice(done)))];
}

export function textObject(object) {
  if (object?.type === "mrkdwn") return mrkdwn(object.text);
  return object && (object.emoji === false ? object.text : withEmoji(object.text));
}

export function markdown(node) {
  if (Array.isArray(node)) return node.map(markdown);
  if (typeof node === "string") {
    return node.split(/<([@#!][\w^]+)>/).map((part, index) => (index % 2 ? token(part) : withEmoji(part)));
  }
  const { tag, children, href, align, start } = node;
  if (tag === "a") return link(href, markdown(children));
  const element = h(tag, { align, start: start ?? 1 }, tag === "pre" || tag === "code" ? children : markdown(children));
  return tag === "table" ? h("div.wide", {}, element) : element;
}

const RICH = {
  rich_text_section: (part) => h("div", {}, part.elements.map(richText)),
  rich_text_preformatted: (part) => h("pre", {}, part.elements.map(richText)),
  rich_text_quote: (part) => h("blockquote", {}, part.elements.map(richText)),
  rich_text_list: (part) => h(part.style === "ordered" ? "ol" : "ul", {}, part.elements.map((item) => h("li", {}, richText(item)))),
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
