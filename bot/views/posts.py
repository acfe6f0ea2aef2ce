"""Each kind of entry, as the pieces that show it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from bot.slack import blocks as b
from bot.slack.blocks import Piece
from bot.slack.lengths import chunks, clip, units
from bot.slack.markdown import defuse, people_in, with_plain_names
from bot.slack.notifications import Mrkdwn, gist
from bot.slack.prose import prose
from bot.slack.text import escape
from bot.thread import entries
from bot.thread.cards import Batch, Card, CardPost, Copy
from bot.thread.inputs import ThreadId
from bot.thread.runs import own_words, requester, requests
from bot.views.batches import batch_pieces
from bot.views.cards import card_pieces
from bot.views.results import receipt
from pipelines.engine.records import ASSIGN, Call, Reply, Run
from pipelines.events import LateResultEvent
from pipelines.tools.base import Json

DRAFT = "Draft for review"
MAX_LISTED = 40
ROOM_FOR_REPORT = 7_500  # characters; each heading past that still gets one call, and all must fit one message
MAX_QUOTED = 300  # characters of a request, on a copy
_WHY_DIRECT = {
    "refused": "I can no longer post in <{url}|your thread>, so this comes to you here.",
    "shared": "Outsiders can read <{url}|your thread>, so this comes to you here.",
    "gone": "Your thread in <#{channel}> was deleted, so this comes to you here.",
}


def pieces(
    entry: entries.Entry, thread: ThreadId, link: Callable[[str], str], names: Mapping[str, str] = {}
) -> list[Piece]:
    """`link` gives the permalink of one of the thread's messages. `names` are those of `people_named`, if known."""
    importance = _importance(entry)
    return [replace(piece, importance=importance) for piece in _pieces(entry, thread, link, names)]


def people_named(entry: entries.Entry) -> list[str]:
    """The ids of the people whom a model mentions in the entry."""
    match entry:
        case Copy():
            return people_named(entry.original)
        case entries.Redirect():
            return people_named(entry.entry)
        case Card(kind="question"):
            return people_in(entry.arguments["question"])
        case entries.Answer() | entries.Summary():
            return people_in(entry.reply.text)
        case entries.AsideAnswer():
            return people_in(entry.text)
        case entries.Judgement():
            validator = entry.goalkeeper.rounds[entry.round - 1].validator
            return people_in(validator.last_words) if validator else []
        case entries.TaskList():
            return people_in("\n".join(map(_task_title, entry.shown_tasks)))
    return []


def _importance(entry: entries.Entry) -> int:
    match entry:
        case CardPost(is_open=True):
            return 4
        case entries.Failure() | entries.Answer(look=""):
            return 3
        case entries.Answer() | entries.AsideAnswer():
            return 2
        case entries.Notice() | entries.LateResultNotice():
            return 1
    return 0


def _pieces(
    entry: entries.Entry, thread: ThreadId, link: Callable[[str], str], names: Mapping[str, str]
) -> list[Piece]:
    match entry:
        case CardPost():
            return _card_or_batch(entry, thread, names)
        case Copy():
            return _card_or_batch(entry.original, thread, names, _origin(entry, link(entry.original.ts or thread.ts)))
        case entries.Redirect():
            why = b.context(_WHY_DIRECT[entry.because].format(url=link(thread.ts), channel=thread.channel))
            first, *rest = _pieces(entry.entry, thread, link, names)
            return [Piece([why, *first.blocks], first.preview), *rest]
        case entries.Summary():
            return _summary(entry.reply, names)
        case entries.Judgement():
            return _judgement(entry.goalkeeper, entry.round, names)
        case entries.Answer():
            preview = gist(entry.reply.text, names, lead=DRAFT if entry.look == "draft" else "")
            return b.framed(_answer_head(entry), b.prose_bodies(entry.reply.text, names), answer_foot(entry), preview)
        case entries.AsideAnswer():
            foot = [b.context(f"*{escape(entry.agent)}* · aside · nothing was changed")]
            return b.framed([], b.prose_bodies(entry.text, names), foot, gist(entry.text, names))
        case entries.Receipt():
            return [Piece([b.section(receipt(entry.run))], "What came of your request's actions")]
        case entries.Failure():
            return _failure(entry.run)
        case entries.Notice():
            return [Piece([b.context(part) for part in chunks(entry.text, b.FIELD)], Mrkdwn(entry.text))]
        case entries.LateResultNotice():
            return _late_result(entry.result)
        case entries.TaskList():
            return [Piece([_plan(entry, names)], "The team's tasks")]
        case entries.AlertCount():
            text = f"{entry.count} more {'alert' if entry.count == 1 else 'alerts'} joined this thread"
            return [Piece([b.context(f":bell: {text}")], text)]
    raise TypeError(f"{type(entry).__name__} is not a message")


def _card_or_batch(post: CardPost, thread: ThreadId, names: Mapping[str, str], origin: str = "") -> list[Piece]:
    if isinstance(post, Batch):
        return batch_pieces(post, thread, origin)
    assert isinstance(post, Card)
    return card_pieces(post, thread, origin, names)


def _origin(copy: Copy, url: str) -> str:
    """Whoever gets a copy has not read the thread, so it says who asked, and in which words."""
    run = copy.original.run
    words = own_words(requests(run)[0])[: 2 * MAX_QUOTED]
    origin = f"For {b.mention(requester(run))} in <{url}|this thread>: {b.literal(words or '(no text)', MAX_QUOTED)}"
    return f"*Reminder* · {origin}" if copy.reminder else origin


def _late_result(late: LateResultEvent) -> list[Piece]:
    how = "finished" if late.status == "ok" else "failed"
    if late.uncertain:
        how = "failed, and may have had an effect"
    text = f"{b.literal(late.name)}, whose outcome was unknown, has {how}: {b.literal(late.content, 500)}"
    return [Piece([b.section(text)], f"{late.name} has {how}")]


def _answer_head(answer: entries.Answer) -> list[Json]:
    if answer.look == "draft":
        return [b.context(f"{_name(answer.reply)} · {DRAFT}")]
    return [{"type": "divider"}] if answer.run.root.rounds else []  # sets it apart from the drafts and verdicts


def answer_foot(answer: entries.Answer) -> list[Json]:
    if answer.look == "draft":
        return []
    root = answer.run.root
    checked = f":white_check_mark: Verified in round {len(root.rounds)}" if root.ending == "passed" else "unverified"
    if answer.for_outsiders:
        return [b.context(f"{_name(answer.reply)} · {checked}")]
    lines = [receipt(answer.run), f"{_name(answer.reply)} · {checked} · {_figures(answer.run)}"]
    return [b.context(line) for line in lines if line]


def _name(reply: Reply) -> str:
    return f"*{escape(reply.name)}*"


def _figures(run: Run) -> str:
    cost = "&lt;$0.01" if 0 < run.cost < 0.005 else f"${run.cost:.2f}"
    return f"{_duration(run.ended - run.began)} · {cost}"


def _duration(total_seconds: float) -> str:
    minutes, seconds = divmod(max(1, round(total_seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _small_print(head: str, text: str, lead: str, names: Mapping[str, str]) -> list[Piece]:
    """Short prose is shown small, so that the answer stands out. Anything with structure keeps it."""
    preview = gist(text, names, lead)
    if (short := prose(text, names)) is not None:
        return [Piece([b.context(head, b.plain(short))], preview)]
    return b.framed([b.context(head)], b.prose_bodies(text, names), [], preview)


def _summary(reply: Reply, names: Mapping[str, str]) -> list[Piece]:
    name = reply.assignment.arguments["member"] if reply.assignment else reply.name
    head = f"*{escape(name)}*"
    if reply.ending == "error":
        return _small_print(f"{head} · failed", reply.reason, f"{name} failed", names)
    if reply.kind == "goalkeeper":
        head += " · verified" if reply.succeeded else " · did not pass its check"
    return _small_print(head, reply.text, f"{name} has reported", names)


def _judgement(goalkeeper: Reply, number: int, names: Mapping[str, str]) -> list[Piece]:
    judged = goalkeeper.rounds[number - 1]
    assert judged.validator
    mark = ":white_check_mark:" if judged.verdict == "pass" else ":x:"
    verdict = "no verdict" if judged.malformed else f"verdict: {judged.verdict}"
    head = f"{_name(judged.validator.speaker)} · round {number} · {mark} *{verdict}*"
    text = judged.validator.last_words
    if judged.check and judged.check.status != "ok":
        head += f", because the check {b.literal(judged.check.name)} failed"
        text = text.removeprefix("verdict: pass")
    text = text.removeprefix(f"verdict: {judged.verdict}").lstrip(" \n.:,")
    outcome = "passed" if judged.verdict == "pass" else "did not pass"
    return _small_print(head, text, f"The work {outcome} its check in round {number}", names)


def _failure(run: Run) -> list[Piece]:
    root = run.root
    listed = [call for call in run.calls if call.is_started_write]
    match root.ending:
        case "interrupted":
            assert run.stop
            whom = f" by {b.mention(run.stop.by)}" if run.stop.by else f" {escape(run.stop.reason)}"
            title = "Stopped"
            text = f":octagonal_sign: *Stopped*{whom}."
            listed = [call for call in run.calls if call.asked_for != ASSIGN]
        case "exhausted":
            title = "Not verified"
            text = f":warning: *{title}.* The draft above had not passed after {len(root.rounds)} round(s)."
        case "impossible":
            title = "Not verified"
            text = f":warning: *{title}.* The validator found that this cannot be done."
        case _:
            title = "I could not finish"
            text = f":warning: *{title}.* {escape(clip(root.reason, 800))}"
    report = _report(listed, ROOM_FOR_REPORT - units(text)) or (["No action had begun."] if run.stop else [])
    blocks = [*b.sections("\n".join([text, *report])), b.context(_figures(run))]
    return [Piece(blocks, f"{title}: {root.reason}" if root.ending == "error" and root.reason else title)]


def _report(calls: Sequence[Call], characters: int) -> list[str]:
    """What did and did not happen. Writes are shown with their arguments, and reads that ran are counted."""
    groups = {
        "Cut short, with an unknown outcome (check these)": [c for c in calls if c.status in ("unknown", "skipped")],
        "Finished": [c for c in calls if c.status == "ok"],
        "Failed, and may have had an effect (check these)": [c for c in calls if c.status == "error" and c.uncertain],
        "Failed": [c for c in calls if c.status == "error" and c.starts and not c.uncertain],
        "Cut short": [c for c in calls if c.status == "interrupted" and c.starts],
        "Never began": [c for c in calls if not c.starts and c.status != "ok"],
    }
    lines = []
    room = MAX_LISTED
    for title, group in groups.items():
        reads = Counter(call.name for call in group if call.starts and call.effect == "read")
        items = [b.brief_call(call.name, call.arguments) for call in group if call.name not in reads]
        items += [b.literal(name) + (f" × {count}" if count > 1 else "") for name, count in reads.items()]
        if not items:
            continue
        fits_one_line = len(items) in (1, len(reads))
        shown = items[: max(room, 3)]
        while len(shown) > 1 and sum(map(units, shown)) > characters:  # escaping can make a call five times as long
            shown.pop()
        room -= len(shown)
        characters -= sum(map(units, shown))
        if left_out := len(items) - len(shown):
            shown.append(f"and {left_out} more, in `touchline audit`")
        if fits_one_line:
            lines.append(f"*{title}:* {', '.join(shown)}")
        else:
            lines += [f"*{title}:*", *(f"• {item}" for item in shown)]
    return lines


def _task_title(task: Call) -> str:
    prompt: str = task.arguments["prompt"]
    return prompt.strip().partition("\n")[0][:600]


def _plan(plan: entries.TaskList, names: Mapping[str, str]) -> Json:
    tasks = []
    for at, task in enumerate(plan.shown_tasks):
        state = plan.state_of(task)
        title = clip(with_plain_names(_task_title(task), names), 100)
        waits = " (waiting for a person)" if state == "waiting" else ""
        title = defuse(f"{clip(task.arguments['member'], 60)}: {title}{waits}")
        tasks.append({"task_id": str(at), "title": title, "status": "pending" if waits else state})
    done = sum(task.status == "ok" for task in plan.tasks)
    return {"type": "plan", "title": f"{done} of {len(plan.tasks)} tasks done", "tasks": tasks}
