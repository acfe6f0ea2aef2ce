"""From a run's timeline to spans that follow the GenAI conventions. They hold names, ids and numbers, and no text."""

import random

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator

from bot.reports.timeline import RunTimeline, Span
from bot.thread.inputs import ThreadId

_PROVIDERS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "foundry": "azure.ai.inference"}
_FAILURES = ("error", "unknown", "discarded", "failed")

_Attributes = dict[str, str | int | float]


class RunIds(IdGenerator):
    """Gives a run the same ids on every replica, so that a trace that is sent twice is still one trace."""

    def __init__(self) -> None:
        self._random = random.Random()

    def begin(self, thread: ThreadId, timeline: RunTimeline) -> None:
        """The time is part of the seed, because a thread that was forgotten numbers its runs afresh."""
        self._random.seed(f"{thread} {timeline.id} {timeline.run.began}")

    def generate_trace_id(self) -> int:
        return self._random.getrandbits(128)

    def generate_span_id(self) -> int:
        return self._random.getrandbits(64)


def record_run(tracer: trace.Tracer, thread: ThreadId, timeline: RunTimeline, provider: str) -> None:
    contexts: dict[Span | None, Context] = {None: Context()}
    for span in filter(_is_exported, timeline.spans):
        name, attributes = _describe(span)
        attributes["gen_ai.conversation.id"] = str(thread)
        if span.kind in ("agent", "model"):
            attributes["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider)
        if span.status:
            attributes["touchline.status"] = span.status
        if not span.parent:
            attributes["touchline.run.id"] = timeline.id
            attributes["touchline.run.usd"] = float(timeline.cost)

        kind = trace.SpanKind.CLIENT if span.kind == "model" else trace.SpanKind.INTERNAL
        exported = tracer.start_span(name, contexts[span.parent], kind, attributes, start_time=_nanoseconds(span.start))
        if span.status in _FAILURES:
            exported.set_status(trace.StatusCode.ERROR)
            exported.set_attribute("error.type", span.status)
        exported.end(_nanoseconds(max(span.start, span.end or timeline.run.ended)))
        contexts[span] = trace.set_span_in_context(exported, Context())


def _is_exported(span: Span) -> bool:
    """A call that neither started nor was denied may name a tool that does not exist, in a model's own words."""
    if span.call:
        return bool(span.call.starts) or span.status == "denied"
    return span.kind != "note"


def _describe(span: Span) -> tuple[str, _Attributes]:
    if span.usage:
        return f"chat {span.usage.model}".strip(), {
            "gen_ai.operation.name": "chat",
            "gen_ai.agent.name": span.name,
            "gen_ai.request.model": span.usage.model,
            "gen_ai.usage.input_tokens": span.usage.input,
            "gen_ai.usage.output_tokens": span.usage.output,
            "touchline.usd": float(span.usage.cost),
        }
    if span.call:
        return f"execute_tool {span.name}", {
            "gen_ai.operation.name": "execute_tool",
            **_of_call(span.name, span.call.id),
        }
    if span.card and span.card.call:
        call = _of_call(span.name, span.card.call.id)
        return f"wait_for_{span.card.kind} {span.name}", {"touchline.card.kind": span.card.kind, **call}
    if span.card:
        return f"wait_for_{span.card.kind}", {"touchline.card.kind": span.card.kind}
    return f"invoke_agent {span.name}", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": span.name}


def _of_call(tool: str, call_id: str) -> _Attributes:
    return {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}


def _nanoseconds(at: float) -> int:
    return round(at * 1000) * 1_000_000
