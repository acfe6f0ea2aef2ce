// Where this tab is, what it sees there, and how it acts. The place lives in the URL, so each tab can be someone else.
import { toast } from "./dom.js";

const START = { user: "", channel: "C0OPS00001", thread: "" };
const tab = crypto.randomUUID();

export const place = { ...START };
export const view = {};

export function addressOf(changes) {
  return `/#${new URLSearchParams({ ...place, ...changes })}`;
}

export function go(changes) {
  location.assign(addressOf(changes));
}

// The channel and thread that `href` names, if it is a permalink into this sandbox.
export function placeOf(href) {
  if (!URL.canParse(href)) return null;
  const url = new URL(href);
  const isHere = ["127.0.0.1", "localhost"].includes(url.hostname) && url.port === location.port;
  const permalink = url.pathname.match(/^\/archives\/(\w+)\/p(\d+)(\d{6})$/);
  if (!isHere || !permalink) return null;
  const [, channel, seconds, fraction] = permalink;
  return { channel, thread: url.searchParams.get("thread_ts") ?? `${seconds}.${fraction}` };
}

// Keep `view` up to date, and call `draw` after each change.
export function watch(draw) {
  let socket;
  function connect() {
    Object.assign(place, START, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
    if (socket) {
      socket.onclose = null;
      socket.close();
    }
    socket = new WebSocket(`ws://${location.host}/page/live?${new URLSearchParams({ ...place, tab })}`);
    socket.onmessage = (event) => {
      Object.assign(view, JSON.parse(event.data));
      draw();
    };
    socket.onclose = () => toast("The sandbox has stopped. Run it again, and open the address that it prints.", Infinity);
  }

  const linked = placeOf(location.href);
  history.replaceState(null, "", linked ? addressOf(linked) : `/${location.hash}`);
  addEventListener("hashchange", connect);
  connect();
}

// The server's answer, or null once the person has been told why there is none.
async function post(path, body) {
  try {
    const response = await fetch(path, { method: "POST", body });
    if (response.ok) return await response.json();
    toast(await response.text());
  } catch {
    toast("The sandbox did not answer.");
  }
  return null;
}

export function act(action, fields) {
  return post("/page/act", JSON.stringify({ do: action, tab, user: view.user, channel: view.channel, ...fields }));
}

export function upload(file) {
  return post(`/page/files?${new URLSearchParams({ name: file.name })}`, file);
}
