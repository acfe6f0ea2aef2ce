"""Turns text into the terms by which the index finds it. A term is a checksum, so that the index holds no text."""

import zlib

from bot.reports.timeline import RunTimeline
from bot.reports.words import words_of
from bot.thread.inputs import ThreadId

_MAX_TEXT = 4_000  # characters that are indexed of each text


def terms_in(text: str) -> set[str]:
    return {f"{zlib.crc32(word.encode()):08x}" for word in words_of(text)}


def terms_of(thread: ThreadId, timeline: RunTimeline) -> set[str]:
    """A run is found by its thread's id, its request or alert, its answer, and its tools and their arguments."""
    texts = [str(thread), timeline.request, timeline.alert, timeline.run.root.text]
    for call in timeline.run.calls:
        if not call.member:
            texts += [call.name, *map(str, call.arguments.values())]
    return terms_in(" ".join(text[:_MAX_TEXT] for text in texts))
