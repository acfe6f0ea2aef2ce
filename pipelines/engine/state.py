"""The fold: a conversation's state, as its log leaves it. Fresh and recovered runs both go through here."""

from copy import deepcopy
from itertools import groupby

from pipelines import events as e
from pipelines.engine import history
from pipelines.engine.records import Call, Context, Reply, Round, Run, signature
from pipelines.tools.base import Json


class State:
    def __init__(self) -> None:
        self.messages: list[e.Msg] = []
        self.waiting: int | None = None  # the first request that no run has taken up
        self.contexts: dict[str, Context] = {}
        self.run: Run | None = None  # the latest, live or ended
        self.replies: dict[str, Reply] = {}  # the open ones
        self.reply_count = 0
        self.refused: dict[str, e.Status] = {}  # by signature, until a person writes again
        self.unsure: dict[str, str] = {}  # signature -> call id, for writes that may or may not have happened
        self._later: list[e.Msg] = []  # context that arrived during the live run

    @property
    def live(self) -> Run | None:
        return self.run if self.replies else None

    def call(self, reply_id: str, call_id: str) -> Call | None:
        """The call, if it has no result yet."""
        call = self.replies[reply_id].batch.get(call_id) if reply_id in self.replies else None
        return call if call and call.stage != "done" else None

    def news(self, reply: Reply) -> tuple[list[Json], int]:
        """The content of the agent's next user message, and how many messages it will then have heard."""
        context = reply.context
        if not reply.listens or history.unresolved(context.history):
            return [*context.pending], context.heard
        return self._user_content(reply, len(self.messages)), len(self.messages)

    def apply(self, event: e.Event) -> None:
        match event:
            case e.MessageEvent():
                self._hear(event.msg)
            case e.ReplyStartEvent():
                self._start(event)
            case e.LateResultEvent():
                self._late(event)
            case e.UserInterruptEvent() if self.live:
                if not self.live.stop or self.live.stop.after_writes:
                    self.live.stop = event
            case e.AbandonedEvent() if self.run and self.run.root.id == event.run_id:
                self.run.cost += event.usage.cost
            case _ if self.run and event.reply_id in self.replies:
                self._advance(self.run, self.replies[event.reply_id], event)

    def _advance(self, run: Run, reply: Reply, event: e.Event) -> None:
        match event:
            case e.ModelReplyEvent():
                self._model_reply(run, reply, event)
            case e.ReplyEndEvent():
                self._end(run, reply, event)
            case e.ToolStartEvent():
                call = self._stage(reply, event.tool_call)
                call.stage, call.effect, call.starts = "running", event.effect, call.starts + 1
                call.process = event.process
            case e.StartUndoneEvent():
                call = reply.batch[event.call_id]
                call.starts -= 1
                call.stage = "approved" if call.definition or call.starts else "new"
            case e.ToolResultEvent():
                call = reply.batch[event.call_id]
                call.uncertain = event.uncertain
                self._settle(call, event.status, event.content)
            case e.RequireUserConfirmEvent():
                for shown in event.tool_calls:
                    call = self._stage(reply, shown)
                    call.stage, call.definition = "asking", event.definition
                    call.proposed = call.arguments if call.proposed is None else call.proposed
            case e.UserConfirmResultEvent():
                for decision in event.confirm_results:
                    self._decide(reply.batch[decision.tool_call.id], decision)
            case e.RequireExternalExecutionEvent():
                for shown in event.tool_calls:
                    self._stage(reply, shown).stage = "external"
            case e.ExternalExecutionResultEvent():
                for result in event.execution_results:
                    self._settle(reply.batch[result.call_id], result.status, result.content)
            case e.RequireOutcomeEvent():
                call = reply.batch[event.tool_call.id]
                call.stage = "unknown"
                call.definition = call.definition or event.definition
            case e.OutcomeEvent():
                self._resolve(reply.batch[event.call_id], event)
            case e.CheckEvent():
                shown = event.tool_call
                reply.rounds[-1].check = self._add_call(run, reply, shown.id, shown.name, shown.input)
            case e.VerdictEvent():
                reply.rounds[-1].verdict = event.verdict
            case e.RetryEvent():
                run.cost += event.usage.cost
            case e.SummaryEvent():
                run.cost += event.usage.cost
                context = reply.context
                context.history = [{"role": "user", "content": [history.text(history.quoted("summary", event.text))]}]
                context.pending = [history.text(reply.prompt)] if reply.prompt else []
                context.tokens, context.heard = 0, event.heard
            case e.RequireContinueEvent():
                run.at_limit = True
            case e.ContinueEvent():
                run.at_limit, run.granted = False, (run.steps, run.cost)

    def _hear(self, msg: e.Msg) -> None:
        if self.live and msg.role == "context":
            self._later.append(msg)
            return
        if msg.role == "request":
            self.refused.clear()
            self.waiting = len(self.messages) if self.waiting is None else self.waiting
            if self.live:
                self.live.requests.append(msg)
        self.messages.append(msg)

    def _start(self, event: e.ReplyStartEvent) -> None:
        parent = self.replies.get(event.parent)
        context = self.contexts.setdefault(event.path, Context())
        reply = Reply(event.reply_id, event.path, event.kind, event.role, parent, context, event.resets)
        self.replies[reply.id] = reply
        self.reply_count += 1
        if parent is None:
            first = self.waiting or 0
            self.run = Run(reply, first, [m for m in self.messages[first:] if m.role == "request"], event.at)
            self.waiting = None
            return
        parent.children.append(reply)
        if event.role == "member":
            reply.assignment = call = parent.batch[event.call_id]
            call.stage, call.member, reply.prompt = "running", reply, call.arguments["prompt"]
        elif event.role == "worker":
            reply.prompt = history.brief_for_worker(parent)
            parent.rounds.append(Round(reply))
        else:
            reply.prompt = history.brief_for_validator(parent)
            parent.rounds[-1].validator = reply
        if reply.prompt and reply.kind != "goalkeeper":
            context.pending.append(history.text(reply.prompt))

    def _user_content(self, reply: Reply, heard: int) -> list[Json]:
        assert self.run
        context = reply.context
        return context.pending + history.told(self.messages[context.heard : heard], self.run.first - context.heard)

    def _model_reply(self, run: Run, reply: Reply, event: e.ModelReplyEvent) -> None:
        context = reply.context
        if event.setup:
            context.history, context.setup = history.without_thinking(context.history), event.setup
        if content := self._user_content(reply, event.heard):
            context.history.append({"role": "user", "content": content})
        context.pending, context.heard, context.tokens = [], event.heard, event.usage.input + event.usage.output
        if reply.leads and self.waiting is not None:
            unheard = range(max(self.waiting, event.heard), len(self.messages))
            self.waiting = next((at for at in unheard if self.messages[at].role == "request"), None)
        run.steps, run.cost, reply.steps = run.steps + 1, run.cost + event.usage.cost, reply.steps + 1

        passages = _passages(event.content)
        earlier = [reply.text] if reply.pauses and reply.text else []
        reply.pauses = reply.pauses + 1 if event.paused else 0
        reply.text, reply.last_words = "\n\n".join(earlier + passages), passages[-1] if passages else ""
        for block in event.content:
            if block["type"] == "tool_use":
                self._add_call(run, reply, block["id"], block["name"], block["input"])
            elif block["type"] == "server_tool_use" or "tool_use_id" in block:
                reply.remote.append(block)
        if history.visible(event.content):
            context.history.append({"role": "assistant", "content": event.content})
        if reply.batch:
            reply.text = ""  # words before a call are not yet a reply
        elif not reply.text and not event.paused:
            reply.silences += 1
            context.pending.append(history.text(history.NUDGE))

    def _add_call(self, run: Run, reply: Reply, call_id: str, name: str, arguments: Json) -> Call:
        call = reply.batch[call_id] = Call(call_id, reply, name, name, arguments)
        reply.calls.append(call)
        run.calls.append(call)
        return call

    def _stage(self, reply: Reply, shown: e.ToolCall) -> Call:
        call = reply.batch[shown.id]
        # A copy, because whoever is handed the event may edit it in place.
        call.name, call.arguments = shown.name, deepcopy(shown.input)
        return call

    def _decide(self, call: Call, decision: e.ConfirmResult) -> None:
        if decision.confirmed:
            call.stage, call.arguments = "approved", deepcopy(decision.tool_call.input)
            return
        if decision.refusal != "withdrawn":
            self.refused[call.signature] = decision.refusal
            self.refused[signature(call.name, call.proposed or {})] = decision.refusal
        self._settle(call, decision.refusal, history.refusal(decision.refusal, decision.reason))

    def _resolve(self, call: Call, event: e.OutcomeEvent) -> None:
        if event.outcome == "again":
            call.stage = "approved"
        elif event.outcome == "happened":
            self._settle(call, "ok", "Its result was lost, but a person confirmed that it took effect.")
        else:
            self._settle(call, "skipped", "Its outcome is unknown, and it was skipped. Do not try it again.")

    def _settle(self, call: Call, status: e.Status, result: str) -> None:
        call.stage, call.status, call.result = "done", status, result
        if call.is_started_write:
            if status == "ok":
                self.unsure.pop(call.signature, None)
            elif status != "error" or call.uncertain:
                self.unsure[call.signature] = call.id
        reply = call.reply
        if all(sibling.stage == "done" for sibling in reversed(reply.batch.values())):
            if reply.kind != "goalkeeper":
                reply.context.pending += map(history.result_block, reply.batch.values())
            reply.batch = {}

    def _late(self, event: e.LateResultEvent) -> None:
        call = self.call(event.reply_id, event.call_id)
        if call and call.starts == event.attempt:
            call.uncertain = event.uncertain
            self._settle(call, event.status, event.content)
        else:
            if not event.uncertain:
                self.unsure = {key: call_id for key, call_id in self.unsure.items() if call_id != event.call_id}
            self._hear(history.late_note(event.name, event.status, event.content))

    def _end(self, run: Run, reply: Reply, event: e.ReplyEndEvent) -> None:
        del self.replies[reply.id]
        reply.ending, reply.reason = event.ending, event.reason
        event.text = reply.text = reply.speaker.text
        reply.last_words = reply.speaker.last_words
        context = reply.context
        if dangling := history.unresolved(context.history):  # it would fail every later request
            context.history = history.without_thinking(context.history, dangling)
        if event.declined:
            self._withhold(reply)
        elif reply.prompt and reply.kind != "goalkeeper" and not reply.succeeded:
            context.pending.append(history.text(history.STOPPED))  # or it would do this along with its next task
        if reply.rounds and reply.rounds[-1].verdict:
            reply.speaker.context.pending.append(history.text(history.last_verdict(reply)))
        if reply.resets:
            team = reply.path.removesuffix(reply.name)
            self.contexts = {p: c for p, c in self.contexts.items() if p == reply.path or not p.startswith(team)}
        if reply.assignment:
            status: e.Status = "ok" if reply.succeeded else "interrupted" if run.stop else "error"
            self._settle(reply.assignment, status, history.outcome(reply))
        if reply is run.root:
            run.ended = event.at
            if run.stop:
                self.waiting = None
                self.messages.append(history.stop_note(reply))
            self.messages += self._later
            self._later = []

    def _withhold(self, reply: Reply) -> None:
        """Leave out what the model declined to read, or it would decline every later request too."""
        context = reply.context
        context.pending = [b | {"content": history.WITHHELD} for b in context.pending if b["type"] == "tool_result"]
        if reply.listens:  # a request that no run has taken up gets a try of its own
            for at in range(context.heard, len(self.messages) if self.waiting is None else self.waiting):
                self.messages[at] = self.messages[at].model_copy(update={"content": history.WITHHELD})


def _passages(content: list[Json]) -> list[str]:
    """The visible text. Citations split one passage into many blocks, and server tools separate passages."""
    groups = groupby(history.visible(content), key=lambda block: block["type"] == "text")
    return ["".join(block["text"] for block in blocks) for is_text, blocks in groups if is_text]
