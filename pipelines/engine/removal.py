"""Takes something that a person has deleted out of what agents are told. The log keeps it.

A fold calls these. What an agent has copied into its own replies, prompts or summaries stays.
"""

from collections.abc import Callable
from functools import partial

from pipelines.engine import history
from pipelines.engine.records import Call, Memory
from pipelines.engine.state import State
from pipelines.events import Msg
from pipelines.tools.base import Json

DELETED = "(This was deleted by its author.)"


def remove_messages(state: State, is_wanted: Callable[[Msg], bool]) -> None:
    """Remove messages, with their files, whether or not any agent has heard them."""
    remove_held_messages(state, is_wanted)
    for position, msg in enumerate(state.messages):
        if msg.content == [] or not is_wanted(msg):
            continue
        state.blank_message(position)
        for memory in state.memories.values():
            if memory.heard > position:
                _rewrite(memory, partial(_without_message, msg=msg))
        for reply in state.replies.values():
            if reply.listens or msg.for_everyone:  # its model call in flight may hold the message
                reply.memory.revision += 1


def remove_unheard_messages(state: State, is_wanted: Callable[[Msg], bool]) -> None:
    """Remove only messages that no agent can have heard, so that no history changes."""
    remove_held_messages(state, is_wanted)
    if state.live:
        return
    heard = max((memory.heard for memory in state.memories.values()), default=0)
    for position in range(heard, len(state.messages)):
        if is_wanted(state.messages[position]):
            state.blank_message(position)


def remove_held_messages(state: State, is_wanted: Callable[[Msg], bool]) -> None:
    """Remove context that waits for the end of the live run."""
    state.held_context = [msg for msg in state.held_context if not is_wanted(msg)]


def remove_result(state: State, call: Call) -> None:
    """Remove a call's result, as when it holds a person's typed answer. A validator may have it as evidence."""
    old_evidence = history.evidence(call)
    call.result = DELETED
    call.media = []
    new_evidence = history.evidence(call)

    def without_result(block: Json) -> Json:
        if block["type"] == "text":
            return block | {"text": block["text"].replace(old_evidence, new_evidence)}
        return block | {"content": DELETED} if block.get("tool_use_id") == call.id else block

    for reply in state.replies.values():
        reply.prompt = reply.prompt.replace(old_evidence, new_evidence)
    for memory in state.memories.values():
        _rewrite(memory, without_result)


def forget_thinking(state: State) -> None:
    """Call this when the host will load the agents' images or PDFs differently, since thinking is signed over them."""
    for memory in state.memories.values():
        memory.history = history.without_thinking(memory.history)
        memory.revision += 1


def _rewrite(memory: Memory, change: Callable[[Json], Json | None]) -> None:
    """Change or drop the blocks that the agent was told. Its thinking was signed over them, so that goes too."""

    def changed(blocks: list[Json]) -> list[Json]:
        return [block for block in map(change, blocks) if block is not None]

    pending = changed(memory.pending)
    messages = [
        each | {"content": changed(each["content"])} if each["role"] == "user" else each for each in memory.history
    ]
    if pending != memory.pending or messages != memory.history:
        memory.pending = pending
        memory.history = history.without_thinking(messages)
        memory.revision += 1


def _without_message(block: Json, msg: Msg) -> Json | None:
    """No other text can pose as a quoted message, so finding its words finds the message."""
    if any(block is media for media in history.media_of(msg)):
        return None
    if block["type"] != "text":
        return block
    words = block["text"]
    for note in ("", history.BACKGROUND):
        placeholder = history.quoted("message", DELETED, author=msg.name, time=msg.time)
        words = words.replace(history.as_told(msg, note), placeholder)
    return block | {"text": words}
