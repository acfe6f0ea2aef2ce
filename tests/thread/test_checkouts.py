"""The fold that says which patches a thread still needs."""

import random

from bot.thread import events as t
from bot.thread.state import ThreadState
from pipelines import events as e
from tests.support.commands import one_call


def checkout(id):
    return t.Checkout(base="base", tree=f"tree of {id}", patch=t.Patch(id=id, size=1))


def test_a_patch_is_given_up_only_when_no_folder_and_no_open_push_needs_it():
    rng = random.Random(6)
    state = ThreadState()
    for event in one_call(1, {})[:2]:
        state.apply(event)
    ids = [f"c{number}" for number in range(200)]
    blocks = [{"type": "tool_use", "id": id, "name": "any", "input": {}} for id in ids]
    state.apply(e.ModelReplyEvent(reply_id="r1", content=blocks, heard=1))
    fold = state.checkouts
    needed = {}  # by workspace or by push
    given_up = set()

    for id in ids:
        about = {"reply_id": "r1", "call_id": id, "checkout": checkout(id)}
        if rng.random() < 0.6:
            workspace = rng.choice(["one", "two"])
            state.apply(t.WorkspaceChanged(**about, workspace=workspace))
            needed[workspace] = id
            assert [call.id for call in fold.changed_by] == [id]  # after a crash here, it must not run again
            state.apply(e.ToolResultEvent(reply_id="r1", call_id=id, content=""))
        else:
            state.apply(t.ChangesProposed(**about, parent="", repository="", preview=t.Preview(tool="", text="")))
            needed[id] = id
        given_up |= {patch.id for patch in fold.unneeded_patches}
        if fold.proposals and rng.random() < 0.3:
            call = rng.choice(list(fold.proposals))
            state.apply(e.ToolResultEvent(reply_id="r1", call_id=call.id, content=""))
            del needed[call.id]
        given_up |= {patch.id for patch in fold.unneeded_patches}
        assert given_up.isdisjoint(needed.values())

    assert given_up | set(needed.values()) == set(ids)
