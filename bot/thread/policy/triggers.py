"""What an alert or a schedule's firing does."""

from bot.slack.blocks import literal, mention
from bot.thread import events as t
from bot.thread import rights
from bot.thread.inputs import Trigger
from bot.thread.policy.common import PolicyResult, guest_note, is_overtaken, overtaken_notice, sharing_note
from bot.thread.rights import Facts, Person
from bot.thread.runs import own_words
from bot.thread.state import ThreadState
from pipelines.events import Event


def on_trigger(
    state: ThreadState, facts: Facts, maker: Person | None, fired: Trigger, time: str, alert: t.SlackMsg | None = None
) -> PolicyResult:
    """An alert's text is data. The request is the trigger's prompt, and a repeat of an alert makes none.

    `maker` is whoever made the schedule in Slack. `time` is when it fired, and `alert` is the alert, as a model should
    read them.
    """
    if fired.shared and not facts.config.channel(facts.channel).external:
        return PolicyResult()
    events = sharing_note(state, fired.shared)
    if maker and not rights.may_ask(state, facts, maker):
        text = f"This schedule did not run, because {mention(maker.id)} may no longer ask me here."
        return PolicyResult([t.NoticeAdded(text=text)])

    if maker:
        events += guest_note(state, maker)
    if fired.alert:
        alert = alert or t.SlackMsg(name="", content=fired.alert, time=time, ts=fired.ts)
        alert = alert.model_copy(update={"name": f"alert from {fired.name}", "role": "update"})
        headline = fired.alert.partition("\n")[0]
        is_as_sent = headline == own_words(alert).partition("\n")[0]
        events.append(t.MessageHeard(msg=alert, alert=True, headline="" if is_as_sent else headline))
    if is_repeat(state, fired):
        return PolicyResult(events)
    if is_overtaken(state, fired.ts):
        return PolicyResult(events + overtaken_notice(state))

    prompt = f"A different alert has joined this thread. {fired.prompt}" if state.heard.alerts else fired.prompt
    owner = "" if maker else fired.owner
    request = t.SlackMsg(name=fired.name, content=prompt, time=time, ts=fired.ts, user=fired.maker, owner=owner)
    return PolicyResult([*events, *_tell_owner(state, fired), t.MessageHeard(msg=request)])


def is_repeat(state: ThreadState, fired: Trigger) -> bool:
    return bool(fired.alert) and not state.alerts.is_new(fired.alert)


def _tell_owner(state: ThreadState, fired: Trigger) -> list[Event]:
    """Alerts that are read together notify the owner once."""
    if not fired.alert or state.alerts.unread():
        return []
    if not state.heard.alerts:
        return [t.NoticeAdded(text=f"Looking into this for {mention(fired.owner)}.")]
    headline = literal(fired.alert.partition("\n")[0], 150)
    return [
        t.NoticeAdded(text=f"A different alert has joined: {headline}. Looking into it for {mention(fired.owner)}.")
    ]
