"""The scripted aside. It answers a few questions from the open cards, and takes anything else as a correction."""

import json
import re

from bot.sandbox.claude import Reply, Request
from bot.sandbox.local import Json
from bot.tools.tell_team import TELL_TEAM

_MESSAGE = re.compile(r"<message [^>]*>\n(.*?)\n</message>", re.DOTALL)
_CALLS = "The calls of this run, oldest first:\n"
_MENTION = re.compile(r"<@\w+>|@touchline", re.IGNORECASE)
_QUESTION = re.compile(r"^(why|what|which|who|how|when|where|is|are|does|will)\b|\?$")
_OBJECTION = re.compile(r"\b(instead|rather|except|skip|wait|hold|don['’]t|do not|(can|could|would) (you|we))\b")
_ASSENT = re.compile(r"((yes|ok|okay|go ahead|do it|approved?|lgtm|please|thanks|thank you)\W*)+")


def aside(request: Request) -> Reply:
    messages = _MESSAGE.findall(request.text)
    words = _MENTION.sub("", messages[-1]).strip().lower()
    if _ASSENT.fullmatch(words):
        return Reply("A message approves nothing. To approve, use the card's buttons.")
    if _OBJECTION.search(words) or not _QUESTION.search(words):
        return Reply(calls=[(TELL_TEAM.name, {"withdraw": True})])
    return Reply(_answer(words, _waiting_calls(messages)))


def _waiting_calls(messages: list[str]) -> list[Json]:
    """The calls that wait for approval, as the aside's briefing describes them."""
    listing = next(text for text in reversed(messages[:-1]) if text.startswith(_CALLS))
    calls = map(json.loads, listing.split("\n")[1:])
    return [call for call in calls if call["status"] == "waiting for approval" and "card" in call]


def _answer(question: str, calls: list[Json]) -> str:
    if not calls:
        return "Nothing is waiting for approval now."
    card = calls[0]["card"]
    is_rollback = calls[0]["tool"] == "roll_back"
    if is_rollback and "preview" in card and re.search(r"\b(data|migrat|safe|risk|los[est]|change)", question):
        return _about_data(card["preview"])
    if not is_rollback and re.search(r"\b(cap|limit|carol|finance)", question):
        return _about_caps(calls)
    if question.startswith("why") and "agent_note" in card:
        return f"I am a script, so I know only the reason that {calls[0]['by']} gave: {card['agent_note']}"
    topic = "what the rollback changes" if is_rollback else "the cap"
    return f"I am a script, so I cannot answer that. I can answer a question about {topic}."


def _about_data(preview: str) -> str:
    changed = " and ".join(f"`{name}`" for name in re.findall(r"^\+ (\w+):", preview, re.MULTILINE))
    return f"The preview shows no migrations to undo, so the data stays as it is. Only {changed} change."


def _about_caps(calls: list[Json]) -> str:
    passing = [call for call in calls if any(cap["sum"] and cap["passes"] for cap in call["card"].get("caps", []))]
    if not passing:
        return "No waiting refund passed the day's cap when its card was posted."
    orders = ", ".join(call["arguments"]["order"] for call in passing)
    return f"If all are approved, the day's cap has no room for {orders}. Past the cap, a refund also needs Carol."
