"""The fold: a conversation's state, as its log leaves it. Fresh and recovered runs both go through here."""

from copy import deepcopy
from itertools import groupby
from typing import get_args

from pipelines import events as e
from pipelines.engine import history
from pipelines.engine.records import Call, Memory, Reply, Round, Run, signature
from pipelines.tools.base import Effect, Json


class State:
    """All that is known about a conversation. It changes only through `apply`.

    A subclass can fold more by extending `apply`, and by overriding the `on_` hooks.
    """

    def __init__(self) -> None:
        self.messages: list[e.Msg] = []
        self.next_request: int | None = None  # the position of the first request that no run has taken up
        self.memories: dict[str, Memory] = {}  # by the agent's path
        self.run: Run | None = None  # the latest, live or ended
        self.replies: dict[str, Reply] = {}  # the open ones
        self.reply_count = 0
        # By signature and what was prepared for the call, until a person writes again.
        self.refused: dict[tuple[str, str], e.Status] = {}
        self.unsure: dict[str, str] = {}  # signature -> call id, for writes that may or may not have happened
        self.held_context: list[e.Msg] = []  # context that arrived during the live run, and waits for its end

    @property
    def live(self) -> Run | None:
        """The run that has not ended yet, whether it is working or parked."""
        return self.run if self.replies else None

    def call(self, reply_id: str, call_id: str) -> Call | None:
        """The call, if it has no result yet."""
        reply = self.replies.get(reply_id)
        call = reply.batch.get(call_id) if reply else None
        return call if call and call.stage != "done" else None

    def known_call(self, reply_id: str, call_id: str) -> Call:
        """The call that a logged event names. It must be one of the reply's latest."""
        return self.replies[reply_id].batch[call_id]

    def news(self, reply: Reply) -> tuple[list[Json], int]:
        """The content of the agent's next user message, and how many messages it will then have heard."""
        memory = reply.memory
        if history.unresolved(memory.history):
            return [*memory.pending], memory.heard
        return self._user_content(reply, len(self.messages)), len(self.messages)

    def has_missed_correction(self, call: Call) -> bool:
        """Whether the call was made without knowledge of a message that is meant for every agent."""
        assert self.run
        return bool(self.run.corrections) and self.run.corrections[-1] >= call.heard

    def must_read_on(self, reply: Reply) -> bool:
        """Whether the reply may not end yet, because there is a message that the run's leader must read first."""
        return bool(self.run and self.run.unread) and reply.leads

    def forget_refusals(self) -> None:
        """A person has written again, so a call that was denied may be asked about again."""
        self.refused.clear()

    def blank_message(self, position: int) -> None:
        """Empty a message, so that it is told to nobody and asks for nothing. Later ones keep their positions."""
        self.messages[position] = self.messages[position].model_copy(update={"content": [], "role": "context"})
        if self.next_request == position:
            self.next_request = self._first_request_from(position)
        if self.run:
            self.run.unread = [at for at in self.run.unread if at != position]

    def apply(self, event: e.Event) -> None:
        """Fold in one event. An event of a kind that is not known here changes nothing."""
        match event:
            case e.MessageEvent():
                self._add_message(event.msg)
            case e.ReplyStartEvent():
                self._start_reply(event)
            case e.LateResultEvent():
                self._take_late_result(event)
            case e.UserInterruptEvent() if self.live:
                # A stop that waits for writes can be replaced by one that does not.
                if not self.live.stop or self.live.stop.after_writes:
                    self.live.stop = event
            case e.ExtraSpendEvent() if self.run and self.run.root.id == event.run_id:
                self.run.cost += event.usage.cost
            case _ if self.run and event.reply_id in self.replies:
                self._apply_to_reply(self.run, self.replies[event.reply_id], event)

    # Hooks. Each is called once the state has changed.

    def on_reply_started(self, reply: Reply) -> None:
        """A participant has begun its turn."""

    def on_reply_ended(self, reply: Reply) -> None:
        """A participant has ended its turn."""

    def on_call_added(self, call: Call) -> None:
        """A model has made a call. Nothing has checked it yet."""

    def on_call_done(self, call: Call, *, was_running: bool) -> None:
        """A call has got its result, from its tool, a person or a stop."""

    def on_unexpected_result(self, event: e.LateResultEvent) -> None:
        """A write has ended, but its call is done already or has been started again."""

    # Messages

    def _add_message(self, msg: e.Msg) -> None:
        if self.live and msg.role == "context":
            self.held_context.append(msg)
            return
        if msg.role == "request":
            self.forget_refusals()
            if self.next_request is None and _may_start_run(msg):
                self.next_request = len(self.messages)
            if self.live:
                self.live.requests.append(msg)
        if self.live and msg.for_everyone:
            self.live.corrections.append(len(self.messages))
        if self.live and msg.must_be_read:
            self.live.unread.append(len(self.messages))
        self.messages.append(msg)

    def _user_content(self, reply: Reply, heard: int) -> list[Json]:
        assert self.run
        memory = reply.memory
        if reply.listens:
            unheard = self.messages[memory.heard : heard]
            return memory.pending + history.told(unheard, self.run.first - memory.heard)
        corrections = [self.messages[at] for at in self.run.corrections if memory.heard <= at < heard]
        return memory.pending + history.told_as_corrections(corrections)

    def _first_request_from(self, start: int) -> int | None:
        positions = range(start, len(self.messages))
        return next((at for at in positions if _may_start_run(self.messages[at])), None)

    # Replies

    def _start_reply(self, event: e.ReplyStartEvent) -> None:
        parent = self.replies.get(event.parent)
        memory = self.memories.setdefault(event.path, Memory())
        reply = Reply(event.reply_id, event.path, event.kind, event.role, parent, memory, event.resets)
        self.replies[reply.id] = reply
        self.reply_count += 1
        if parent:
            self._attach(reply, parent, event.call_id)
        else:
            first = self.next_request or 0
            requests = [msg for msg in self.messages[first:] if msg.role == "request"]
            self.run = Run(reply, first, requests, began=event.at, is_first=self.run is None)
            self.next_request = None
        self.on_reply_started(reply)

    def _attach(self, reply: Reply, parent: Reply, call_id: str) -> None:
        """Put a new reply beneath its parent, and give it its prompt."""
        parent.children.append(reply)
        if reply.role == "member":
            assignment = parent.batch[call_id]
            assignment.stage = "running"
            assignment.member = reply
            reply.assignment = assignment
            reply.prompt = assignment.arguments["prompt"]
        elif reply.role == "worker":
            reply.prompt = history.brief_for_worker(parent)
            parent.rounds.append(Round(reply))
        else:
            reply.prompt = history.brief_for_validator(parent)
            parent.rounds[-1].validator = reply
        if reply.prompt and reply.kind != "goalkeeper":
            reply.memory.pending.append(history.text(reply.prompt))

    def _apply_to_reply(self, run: Run, reply: Reply, event: e.Event) -> None:
        match event:
            case e.ModelReplyEvent():
                self._remember(reply, event)
                self._take_model_reply(run, reply, event)
            case e.ReplyEndEvent():
                self._end_reply(run, reply, event)
            case e.CheckEvent():
                check = event.tool_call
                reply.rounds[-1].check = _add_call(run, reply, check.id, check.name, check.input)
            case e.VerdictEvent():
                reply.rounds[-1].verdict = event.verdict
                reply.rounds[-1].malformed = event.malformed
            case e.RetryEvent():
                run.cost += event.usage.cost
            case e.ContainerLostEvent():
                _drop_container(reply.memory)
            case e.SummaryEvent():
                run.cost += event.usage.cost
                _replace_history(reply, event)
            case e.RequireContinueEvent():
                run.at_limit = True
            case e.ContinueEvent():
                run.at_limit = False
                run.steps_when_continued = run.steps
                run.cost_when_continued = run.cost
            case _:
                self._apply_to_calls(reply, event)

    def _remember(self, reply: Reply, event: e.ModelReplyEvent) -> None:
        """Add to the agent's history what it was told and what it answered."""
        memory = reply.memory
        if event.setup:
            memory.history = history.without_thinking(memory.history)
            memory.setup = event.setup
        if told := self._user_content(reply, event.heard):
            memory.history.append({"role": "user", "content": told})
        if history.visible(event.content):
            memory.history.append({"role": "assistant", "content": event.content})
        memory.pending = []
        memory.heard = event.heard
        memory.container = event.container or memory.container
        memory.tokens = event.usage.input + event.usage.output
        if reply.leads and self.run and self.run.unread:
            self.run.unread = [at for at in self.run.unread if at >= event.heard]
        if reply.leads and self.next_request is not None:  # a request that the leader has heard starts no other run
            self.next_request = self._first_request_from(max(self.next_request, event.heard))

    def _take_model_reply(self, run: Run, reply: Reply, event: e.ModelReplyEvent) -> None:
        run.steps += 1
        run.cost += event.usage.cost
        reply.steps += 1

        passages = _passages(event.content)
        before_pause = [reply.text] if reply.pauses and reply.text else []
        reply.text = "\n\n".join(before_pause + passages)
        reply.last_words = passages[-1] if passages else ""
        reply.pauses = reply.pauses + 1 if event.paused else 0

        for block in event.content:
            if block["type"] == "tool_use":
                call = _add_call(run, reply, block["id"], block["name"], block["input"])
                call.heard = event.heard
                self.on_call_added(call)
            elif block["type"] == "server_tool_use" or "tool_use_id" in block:
                reply.remote.append(block)
        if reply.batch:
            reply.text = ""  # words before a call are not yet a reply
        elif not reply.text and not event.paused:
            reply.silences += 1
            reply.memory.pending.append(history.text(history.NUDGE))

    def _end_reply(self, run: Run, reply: Reply, event: e.ReplyEndEvent) -> None:
        del self.replies[reply.id]
        reply.ending = event.ending
        reply.reason = event.reason
        reply.text = reply.speaker.text
        reply.last_words = reply.speaker.last_words
        event.text = reply.text
        self._prepare_for_next_turn(reply, declined=event.declined)
        if reply.assignment:
            self._finish_call(reply.assignment, _assignment_status(run, reply), history.outcome(reply))
        if reply is run.root:
            self._end_run(run, event.at)
        self.on_reply_ended(reply)

    def _prepare_for_next_turn(self, reply: Reply, *, declined: bool) -> None:
        memory = reply.memory
        if unfinished := history.unresolved(memory.history):  # Claude would refuse every later request that held one
            memory.history = history.without_thinking(memory.history, unfinished)
        if declined:
            self._withhold(reply)
        elif reply.prompt and reply.kind != "goalkeeper" and not reply.succeeded:
            memory.pending.append(history.text(history.STOPPED))  # or it would do this along with its next task
        if reply.rounds and reply.rounds[-1].verdict:
            reply.speaker.memory.pending.append(history.text(history.last_verdict(reply)))
        if reply.resets:
            team = reply.path.removesuffix(reply.name)
            for path in list(self.memories):
                if path.startswith(team) and path != reply.path:
                    del self.memories[path]

    def _withhold(self, reply: Reply) -> None:
        """Leave out what the model declined to read, or it would decline every later request too."""
        memory = reply.memory
        results = [block for block in memory.pending if block["type"] == "tool_result"]
        memory.pending = [block | {"content": history.WITHHELD} for block in results]
        if reply.listens:
            # A request that no run has taken up is kept, because it gets a try of its own.
            end = len(self.messages) if self.next_request is None else self.next_request
            for at in range(memory.heard, end):
                self.messages[at] = self.messages[at].model_copy(update={"content": history.WITHHELD})

    def _end_run(self, run: Run, at: float) -> None:
        run.ended = at
        if run.stop:
            self.next_request = None
            self.messages.append(history.stop_note(run.root))
        self.messages += self.held_context
        self.held_context = []

    # Calls. `calls.py` has the table of their stages.

    def _apply_to_calls(self, reply: Reply, event: e.Event) -> None:
        match event:
            case e.ToolStartEvent():
                call = _update_call(reply, event.tool_call)
                call.stage = "running"
                call.effect = event.effect
                call.process = event.process
                call.starts += 1
            case e.StartUndoneEvent():
                call = reply.batch[event.call_id]
                call.starts -= 1
                call.stage = "approved" if call.definition or call.starts else "new"
            case e.ToolResultEvent():
                call = reply.batch[event.call_id]
                call.uncertain = event.uncertain
                call.media = event.media
                _note_effect(call, event.effect)
                self._finish_call(call, event.status, event.content)
            case e.RequireUserConfirmEvent():
                for asked in event.tool_calls:
                    call = _update_call(reply, asked)
                    call.stage = "asking"
                    call.definition = event.definition
                    _note_effect(call, event.effect)
                    if call.proposed is None:
                        call.proposed = call.arguments
            case e.UserConfirmResultEvent():
                for decision in event.confirm_results:
                    self._take_decision(reply.batch[decision.tool_call.id], decision)
            case e.RequireExternalExecutionEvent():
                for asked in event.tool_calls:
                    call = _update_call(reply, asked)
                    call.stage = "external"
            case e.ExternalExecutionResultEvent():
                for result in event.execution_results:
                    self._finish_call(reply.batch[result.call_id], result.status, result.content)
            case e.RequireOutcomeEvent():
                call = reply.batch[event.tool_call.id]
                call.stage = "unknown"
                call.definition = call.definition or event.definition
            case e.OutcomeEvent():
                self._take_outcome(reply.batch[event.call_id], event)

    def _take_decision(self, call: Call, decision: e.ConfirmResult) -> None:
        if decision.confirmed:
            call.stage = "approved"
            call.arguments = deepcopy(decision.tool_call.input)
            return
        if decision.refusal != "withdrawn":
            self.refused[call.signature, call.prepared] = decision.refusal
            self.refused[signature(call.name, call.proposed or {}), call.prepared] = decision.refusal
        self._finish_call(call, decision.refusal, history.refusal(decision.refusal, decision.reason))

    def _take_outcome(self, call: Call, event: e.OutcomeEvent) -> None:
        if event.outcome == "again":
            call.stage = "approved"
        elif event.outcome == "happened":
            self._finish_call(call, "ok", "Its result was lost, but a person confirmed that it took effect.")
        else:
            self._finish_call(call, "skipped", "Its outcome is unknown, and it was skipped. Do not try it again.")

    def _take_late_result(self, event: e.LateResultEvent) -> None:
        call = self.call(event.reply_id, event.call_id)
        if call and call.starts == event.attempt:
            call.uncertain = event.uncertain
            self._finish_call(call, event.status, event.content)
            return
        if not event.uncertain:
            self.unsure = {key: call_id for key, call_id in self.unsure.items() if call_id != event.call_id}
        self._add_message(history.late_note(event.name, event.status, event.content))
        self.on_unexpected_result(event)

    def _finish_call(self, call: Call, status: e.Status, result: str) -> None:
        was_running = call.stage == "running"
        call.stage = "done"
        call.status = status
        call.result = result
        if call.is_started_write:
            if status in get_args(e.Refusal):  # a refusal says that the call did not run
                call.result += f" {history.EARLIER_ATTEMPT}"
            if status == "ok":
                self.unsure.pop(call.signature, None)
            elif status != "error" or (call.uncertain and call.effect == "write"):
                self.unsure[call.signature] = call.id
        reply = call.reply
        # Calls mostly end in order, so looking from the last one back finds an open call at once.
        if all(other.stage == "done" for other in reversed(reply.batch.values())):
            if reply.kind != "goalkeeper":
                reply.memory.pending += map(history.result_block, reply.batch.values())
            reply.batch = {}
        self.on_call_done(call, was_running=was_running)


def _may_start_run(msg: e.Msg) -> bool:
    """A message that the live run must read belongs to that run, even if the run fails first."""
    return msg.role == "request" and not msg.must_be_read


def _add_call(run: Run, reply: Reply, call_id: str, name: str, arguments: Json) -> Call:
    call = Call(id=call_id, reply=reply, asked_for=name, name=name, arguments=arguments)
    reply.batch[call_id] = call
    reply.calls.append(call)
    run.calls.append(call)
    return call


def _update_call(reply: Reply, checked: e.ToolCall) -> Call:
    """Give a call its tool's real name and its checked arguments."""
    call = reply.batch[checked.id]
    call.name = checked.name
    call.arguments = deepcopy(checked.input)  # a copy, because whoever is handed the event may edit it in place
    return call


def _note_effect(call: Call, effect: Effect | None) -> None:
    """Once a call has started, its effect is the one that it started with."""
    if effect and not call.starts:
        call.effect = effect


def _drop_container(memory: Memory) -> None:
    memory.container = ""
    if unfinished := history.unresolved(memory.history):
        memory.history = history.without_thinking(memory.history, unfinished)
        memory.pending.append(history.text(history.SERVER_WORK_LOST))


def _replace_history(reply: Reply, event: e.SummaryEvent) -> None:
    memory = reply.memory
    memory.history = [{"role": "user", "content": [history.text(history.quoted("summary", event.text))]}]
    memory.pending = [history.text(reply.prompt)] if reply.prompt else []
    memory.tokens = 0
    memory.heard = event.heard


def _assignment_status(run: Run, member: Reply) -> e.Status:
    if member.succeeded:
        return "ok"
    return "interrupted" if run.stop else "error"


def _passages(content: list[Json]) -> list[str]:
    """The visible text. Citations split one passage into many blocks, and server tools separate passages."""
    groups = groupby(history.visible(content), key=lambda block: block["type"] == "text")
    return ["".join(block["text"] for block in blocks) for is_text, blocks in groups if is_text]
