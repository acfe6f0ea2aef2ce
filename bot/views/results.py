"""What came of calls: on their cards, and in the receipt under an answer."""

from collections import defaultdict

from bot.slack import blocks as b
from bot.thread.cards import Card, Progress
from bot.thread.results import Result, error_of, result_of
from pipelines.engine.records import Call, Run

MAX_NAMED = 5  # calls of one kind in a receipt

LABELS: dict[Progress, str] = {
    "waiting": ":hourglass: Waiting for an earlier call",
    "starting": ":hourglass: Waiting to start",
    "running": ":arrow_forward: Running",
    "asking": ":raised_hand: Waiting for another approval",
    "in_doubt": ":grey_question: Outcome unknown",
    "unknown": ":grey_question: Outcome unknown",
    "ran": ":white_check_mark: Ran",
    "failed": ":x: Failed, with no effect",
    "failed_uncertainly": ":x: Failed, and may have had an effect",
    "not_run": ":heavy_minus_sign: Did not run",
    "asked_again": ":heavy_minus_sign: Did not run: a new card asks again",
    "capped": ":heavy_minus_sign: Did not run: it would exceed a cap",
}
_WHY_NOT_RUN = {
    "denied": "it was denied",
    "expired": "another approval expired",
    "withdrawn": "it was withdrawn by a message",
    "interrupted": "the run was stopped",
}
_IN_RECEIPT: dict[Result, str] = {
    "ran": "ran",
    "not_run": "did not run",
    "failed": "failed",
    "failed_uncertainly": "failed, and may have had an effect",
    "unknown": "with an unknown outcome",
}


def card_result(card: Card) -> str:
    """What came of an approved card's call, in mrkdwn."""
    progress = card.progress
    assert progress and card.call
    if progress in ("failed", "failed_uncertainly") or (progress == "not_run" and card.call.status == "error"):
        return f"{LABELS[progress]}: {b.literal(error_of(card.call)[:600] or '(no message)', 200)}"
    if progress == "not_run" and card.call.status in _WHY_NOT_RUN:
        return f"{LABELS[progress]}: {_WHY_NOT_RUN[card.call.status]}"
    return LABELS[progress]


def receipt(run: Run) -> str:
    """One line that counts the run's writes by result, and names those that need a look. It is empty without writes."""
    by_result: dict[Result, list[Call]] = defaultdict(list)
    for call in run.calls:
        if call.effect != "read":
            by_result[result_of(call)].append(call)
    parts = []
    for result, words in _IN_RECEIPT.items():
        calls = by_result[result]
        if calls and result in ("ran", "not_run"):
            parts.append(f"{len(calls)} {words}")
        elif calls:
            parts.append(f":warning: *{len(calls)} {words}:* {_names(calls)}")
    return f"Actions: {' · '.join(parts)}" if parts else ""


def _names(calls: list[Call]) -> str:
    """Escaping can make a name five times as long, and all of a receipt must fit one of Slack's texts."""
    names: list[str] = []
    for call in calls[:MAX_NAMED]:
        name = b.brief_call(call.name, call.arguments)
        if names and len("".join(names)) + len(name) > 800:
            break
        names.append(name)
    more = f" and {len(calls) - len(names)} more" if len(calls) > len(names) else ""
    return ", ".join(names) + more
