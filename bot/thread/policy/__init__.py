"""What follows from what someone did, with one file for each kind of input.

Every function here is pure. It is given the state and the facts, and returns events, which the worker then logs.
"""

from bot.thread.policy.asides import on_aside_answered, on_aside_told
from bot.thread.policy.cards import next_deadline, update_cards
from bot.thread.policy.clicks import on_click
from bot.thread.policy.common import PolicyResult, is_overtaken
from bot.thread.policy.messages import ReadMessage, Refusal, is_addressed, on_message, refusal
from bot.thread.policy.new_cards import lacks_caps, lacks_preview
from bot.thread.policy.stops import on_stop
from bot.thread.policy.triggers import on_trigger

__all__ = [
    "PolicyResult",
    "ReadMessage",
    "Refusal",
    "is_addressed",
    "is_overtaken",
    "lacks_caps",
    "lacks_preview",
    "next_deadline",
    "on_aside_answered",
    "on_aside_told",
    "on_click",
    "on_message",
    "on_stop",
    "on_trigger",
    "refusal",
    "update_cards",
]
