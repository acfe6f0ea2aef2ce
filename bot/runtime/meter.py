"""Counts what a thread's events cost, and reports them as metrics and log lines."""

from bot import observe
from bot.storage.spend import SpendLedger
from bot.thread import events as t
from bot.thread.inputs import ThreadId
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import Run


class Meter:
    """Sees each new event once. Events that are folded again from the log do not come here."""

    def __init__(self, thread: ThreadId, state: ThreadState, ledger: SpendLedger) -> None:
        self._thread = thread
        self._state = state
        self._ledger = ledger

    def out_of_budget(self) -> str | None:
        return self._ledger.exhausted(self._thread.channel)

    def measure(self, event: e.Event) -> None:
        run = self._state.run
        if not run:
            return
        match event:
            case e.ModelReplyEvent() | e.RetryEvent() | e.SummaryEvent() if event.usage.model:
                self._count_spend(run, self._state.replies[event.reply_id].name, event.usage)
            case e.ExtraSpendEvent():
                self._count_spend(run, event.agent, event.usage)
            case e.ToolResultEvent():
                observe.TOOL_CALLS.labels(event.status).inc()
            case t.CardSettled():
                observe.CARDS.labels(event.decision).inc()
                observe.WAITS.labels("card").observe(event.at - self._state.cards.of_run[event.card].at)
                self._log("card settled", run, decision=event.decision, by=event.by)
            case e.ReplyEndEvent() if event.reply_id == run.root.id:
                observe.ENDINGS.labels(event.ending).inc()
                observe.WAITS.labels("run").observe(run.ended - run.began)
                self._log("run ended", run, ending=event.ending, cost=round(run.cost, 6))

    def _count_spend(self, run: Run, agent: str, usage: e.Usage) -> None:
        self._ledger.add(self._thread.channel, requester(run), agent, usage)
        observe.SPEND.labels(usage.model).inc(usage.cost)

    def _log(self, what: str, run: Run, **fields: object) -> None:
        observe.logger.info(what, thread=str(self._thread), run=run.root.id, **fields)
