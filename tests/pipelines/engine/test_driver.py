"""Properties of any run of any nesting.

Each model's turn is a function of all that it was told, and its words hold a hash of that. So two runs with the same
replies told every agent the same things.
"""

import asyncio
import random
from collections import Counter
from itertools import count

from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipelines import Goalkeeper, Msg, Tool, tool
from pipelines import events as e
from pipelines.engine.history import without_thinking
from pipelines.engine.state import State
from pipelines.models.protocol import ModelError, Request, Response
from pipelines.testing import assign, call
from pipelines.tools.base import digest
from tests.support.claude_rules import broken_rules, signature
from tests.support.library import agent, as_sent, decide, lookup, only, restarted, run, team

GOALS = [Msg(name="alice", content="Ship v2"), Msg(name="bob", content="Ship v3")]
DEEP = ("goalkeeper", ("team", False, ["agent", ("goalkeeper", ("team", True, ["agent"]), "agent")]), "agent")
DEEP_SEED = 51
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=80)
seeds = st.integers(0, 10_000)
shapes = st.recursive(
    st.just("agent"),
    lambda inner: (
        st.tuples(st.just("team"), st.booleans(), st.lists(inner, min_size=1, max_size=3))
        | st.tuples(st.just("goalkeeper"), inner, inner)
    ),
    max_leaves=5,
)


class Story:
    """A pipeline, the people who answer it, and the world that it writes to."""

    def __init__(self, shape, seed):
        self.seed, self._numbers = seed, count()
        self.writes, self.allowed = Counter(), Counter()

        async def write(token: str) -> str:
            self.writes[token] += 1
            await self._dawdle(token)
            return f"wrote {token}"

        self._tools = [lookup, tool(write), Tool(name="page")]
        self.pipeline = self._build(shape)

    def _build(self, shape):
        name = f"p{next(self._numbers)}"
        if shape == "agent":
            return agent(name, lambda request: self._turn(name, request), tools=self._tools)
        if shape[0] == "team":
            return team(self._build("agent"), *map(self._build, shape[2]), reset_members=shape[1], name=name)
        check = self._healthy if self.seed % 2 else None
        return Goalkeeper(self._build(shape[1]), self._build(shape[2]), 2, check=check, name=name)

    async def _healthy(self) -> str:
        return "up"

    async def _dawdle(self, token):
        for _ in range(random.Random(token).randrange(6)):
            await asyncio.sleep(0)

    async def _turn(self, name, request):
        sent, token = as_sent(request), digest([self.seed, name, request.messages])
        await self._dawdle(token)
        dice = random.Random(token)
        thought = {"type": "thinking", "thinking": "", "signature": signature(sent, "")}
        if dice.random() < 0.12:
            failures = [ModelError("Down.", "fatal"), ModelError("Cut.", "passing"), Response([], "refusal")]
            return dice.choice([*failures, [thought]])
        if sent.step >= dice.choice([1, 1, 2]):
            return [thought, {"type": "text", "text": f"verdict: {dice.choice(['pass', 'fail'])} {token}"}]
        members = request.tools[-1]["input_schema"]["properties"].get("member", {}).get("enum", [])
        turn = [thought]
        for key in (f"{token}_{n}" for n in range(dice.randint(1, 2))):
            own = [call("lookup", query=key), call("write", token=key), call("write", token=key), call("page")]
            choices = [assign(member, key) for member in members] if members and dice.random() < 0.7 else own
            turn.append(dice.choice(choices) | {"id": f"toolu_{key}"})
        return turn

    def answer(self, request, outcome="again"):
        if isinstance(request, e.RequireOutcomeEvent):
            self.allowed[request.tool_call.input["token"]] += outcome == "again"
            return e.OutcomeEvent(reply_id=request.reply_id, call_id=request.tool_call.id, outcome=outcome)
        (asked,) = request.tool_calls
        if isinstance(request, e.RequireExternalExecutionEvent):
            paged = e.ExternalResult(call_id=asked.id, content="paged")
            return e.ExternalExecutionResultEvent(reply_id=request.reply_id, execution_results=[paged])
        confirmed = random.Random(asked.id).random() < 0.75
        self.allowed[asked.input["token"]] += confirmed
        return decide(request, confirmed)

    async def finish(self, pipeline):
        await run(pipeline)
        while inputs := [*map(self.answer, pipeline.waiting[-1:])] or GOALS[len(only(e.MessageEvent, pipeline.log)) :]:
            await run(pipeline, inputs[0])
        return pipeline.log


def fold(events):
    state = State()
    for event in events:
        state.apply(event)
    return state


def replies(events):
    paths = {start.reply_id: start.path for start in only(e.ReplyStartEvent, events)}
    return sorted((paths[end.reply_id], end.ending, end.text, end.reason) for end in only(e.ReplyEndEvent, events))


def writes_begun(events):
    return [start.tool_call for start in only(e.ToolStartEvent, events) if start.effect == "write"]


def assert_ended_with_valid_histories(events):
    state = fold(events)
    assert not state.live and len(only(e.ReplyStartEvent, events)) == len(only(e.ReplyEndEvent, events))
    for memory in state.memories.values():
        following = {"role": "user", "content": [*memory.pending, {"type": "text", "text": "Next"}]}
        assert not list(broken_rules(as_sent(Request("", [], [*without_thinking(memory.history), following]))))


async def assert_resumes(story, whole, cut):
    before, all_writes = whole[:cut], Counter(write.input["token"] for write in writes_begun(whole))
    finished = {result.call_id for result in only(e.ToolResultEvent, before)}
    story.writes.clear()
    resumed = await story.finish(restarted(story.pipeline, before))
    assert replies(resumed) == replies(whole)
    asked_about = [request.tool_call.id for request in only(e.RequireOutcomeEvent, resumed)]
    assert sorted(asked_about) == sorted(write.id for write in writes_begun(before) if write.id not in finished)
    assert story.writes == all_writes - Counter(w.input["token"] for w in writes_begun(before) if w.id in finished)


@seeded
@given(shapes, seeds, seeds)
def test_a_run_cut_at_any_event_ends_as_the_uncut_one_and_asks_about_writes_in_flight(shape, seed, cut):
    async def check():
        story = Story(shape, seed)
        whole = await story.finish(story.pipeline)
        await assert_resumes(story, whole, random.Random(cut).randrange(len(whole)))

    asyncio.run(check())


async def test_a_deep_run_resumes_and_can_be_interrupted_at_every_one_of_its_events():
    story = Story(DEEP, DEEP_SEED)
    whole = await story.finish(story.pipeline)
    assert max(start.path.count("/") for start in only(e.ReplyStartEvent, whole)) == 4 and writes_begun(whole)
    for cut in range(len(whole) + 1):
        await assert_resumes(story, whole, cut)
        story.writes.clear()
        stopped = restarted(story.pipeline, whole[:cut])
        await run(stopped, e.UserInterruptEvent())
        assert_ended_with_valid_histories(stopped.log)
        assert not story.writes


@seeded
@given(shapes, seeds, seeds)
@example(DEEP, DEEP_SEED, 0)
def test_no_mix_of_stops_crashes_and_messages_spoils_a_history_or_runs_a_write_unallowed(shape, seed, chaos):
    async def check():
        story, dice = Story(shape, seed), random.Random(chaos)
        pipeline = story.pipeline
        for _ in range(12):
            answers = [story.answer(each, dice.choice(["again", "skip", "happened"])) for each in pipeline.waiting]
            reader = asyncio.create_task(run(pipeline, answers or GOALS[0]))
            for _ in range(dice.randint(1, 25)):
                await asyncio.sleep(0)
            mishap = dice.choice(["stop", "message", "crash", "crash", "leave", "none"])
            if mishap == "stop":
                pipeline.send(e.UserInterruptEvent())
                assert_ended_with_valid_histories(pipeline.log)
            elif mishap == "message":
                pipeline.send(GOALS[1])
            elif mishap != "none":
                reader.cancel()
            await asyncio.wait([reader])
            assert reader.cancelled() or not reader.exception()
            pipeline = restarted(pipeline) if mishap == "crash" else pipeline
        assert_ended_with_valid_histories(await story.finish(pipeline))
        assert story.writes <= story.allowed
        agains = sum(event.outcome == "again" for event in only(e.OutcomeEvent, pipeline.log))
        assert story.writes.total() - len(story.writes) <= agains

    asyncio.run(check())
