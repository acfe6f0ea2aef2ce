"""What follows from what someone did, with one file for each kind of input.

Every function here is pure. It is given the state and the facts, and returns events, which the worker then logs.
"""

from bot.thread.policy.asides import aside_for_alerts, on_aside_answered, on_aside_failed, on_aside_told
from bot.thread.policy.cards import next_deadline, update_cards
from bot.thread.policy.changes import is_change, new_content, on_change, on_deletion, on_thread_gone
from bot.thread.policy.clicks import on_click
from bot.thread.policy.common import PolicyResult, is_overtaken
from bot.thread.policy.messages import ReadMessage, Refusal, addressed_at, is_addressed, on_message, refusal
from bot.thread.policy.new_cards import lacks_caps, lacks_preview
from bot.thread.policy.questions import choice_equal_to
from bot.thread.policy.stops import on_stop
from bot.thread.policy.triggers import is_repeat, on_trigger

__all__ = [
    "PolicyResult",
    "ReadMessage",
    "Refusal",
    "addressed_at",
    "aside_for_alerts",
    "choice_equal_to",
    "is_addressed",
    "is_change",
    "is_overtaken",
    "is_repeat",
    "lacks_caps",
    "lacks_preview",
    "new_content",
    "next_deadline",
    "on_aside_answered",
    "on_aside_failed",
    "on_aside_told",
    "on_change",
    "on_click",
    "on_deletion",
    "on_message",
    "on_stop",
    "on_thread_gone",
    "on_trigger",
    "refusal",
    "update_cards",
]
