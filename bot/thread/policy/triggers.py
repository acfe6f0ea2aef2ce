"""What an alert or a schedule's firing does."""

from bot.slack.blocks import mention
from bot.thread import events as t
from bot.thread import rights
from bot.thread.inputs import Trigger
from bot.thread.policy.common import PolicyResult, guest_note, is_overtaken, overtaken_notice
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState


def on_trigger(state: ThreadState, facts: Facts, maker: Person | None, fired: Trigger, time: str) -> PolicyResult:
    """An alert's text is data. The request is the trigger's prompt, and only a thread's first alert makes one.

    `maker` is whoever made the schedule in Slack, and `time` is when it fired, as a model should read it.
    """
    if fired.shared and not facts.config.channel(facts.channel).external:
        return PolicyResult()
    if maker and not rights.may_ask(state, facts, maker):
        text = f"This schedule did not run, because {mention(maker.id)} may no longer ask me here."
        return PolicyResult([t.NoticeAdded(text=text)])

    events = guest_note(state, maker) if maker else []
    if fired.alert:
        alert = t.SlackMsg(name=f"alert from {fired.name}", content=fired.alert, role="update", time=time, ts=fired.ts)
        events.append(t.MessageHeard(msg=alert, alert=True))
        if state.heard.alerts:
            return PolicyResult(events)
    if is_overtaken(state, fired.ts):
        return PolicyResult(events + overtaken_notice(state))

    if fired.alert:
        events.append(t.NoticeAdded(text=f"Looking into this for {mention(fired.owner)}."))
    owner = "" if maker else fired.owner
    request = t.SlackMsg(name=fired.name, content=fired.prompt, time=time, ts=fired.ts, user=fired.maker, owner=owner)
    return PolicyResult([*events, t.MessageHeard(msg=request)])
