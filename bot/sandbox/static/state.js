// Where this tab is, what it sees there, and how it acts. The place lives in the URL, so each tab can be someone else.
import { toast } from "./dom.js";

export const place = { user: "", channel: "C0OPS00001", thread: "" };
export const view = {};

export function go(changes) {
  location.hash = new URLSearchParams({ ...place, ...changes });
}

export function watch(draw) {
  let source;
  const connect = () => {
    const permalink = location.pathname.match(/^\/archives\/(\w+)\/p(\d+)(\d{6})$/);
    if (permalink) {
      const thread = new URLSearchParams(location.search).get("thread_ts") ?? `${permalink[2]}.${permalink[3]}`;
      history.replaceState(null, "", `/#${new URLSearchParams({ channel: permalink[1], thread })}`);
    }
    Object.assign(place, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
    source?.close();
    source = new EventSource(`/page/live?${new URLSearchParams(place)}`);
    source.addEventListener("view", (event) => draw(Object.assign(view, JSON.parse(event.data))));
    source.onerror = () => toast("The sandbox has stopped. Run it again, and open the address that it prints.");
  };
  addEventListener("hashchange", connect);
  connect();
}

// The server's answer, or null once the person has been told why there is none.
export async function act(action, fields) {
  const body = JSON.stringify({ do: action, user: view.user, channel: view.channel, ...fields });
  try {
    const response = await fetch("/page/act", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (response.ok) return await response.json();
    toast(await response.text());
  } catch {
    toast("The sandbox did not answer.");
  }
  return null;
}
