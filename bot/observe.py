"""Logs and metrics. Both hold ids and counts, never content."""

import logging
import sys
import traceback
from typing import Any

import structlog
from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.005, 0.02, 0.1, 0.5, 2, 10, 60, 600, 3600, 86400)

QUEUE_AGE = Histogram("touchline_queue_age_seconds", "From a message in Slack to its worker", buckets=_SECONDS)
WAITS = Histogram("touchline_wait_seconds", "How long runs, cards and posts took", ["wait"], buckets=_SECONDS)
CARDS = Counter("touchline_cards", "Cards settled", ["decision"])
ENDINGS = Counter("touchline_runs", "Runs ended", ["ending"])
TOOL_CALLS = Counter("touchline_tool_calls", "Tool calls ended", ["status"])
SPEND = Counter("touchline_spend_usd", "Dollars spent on models", ["model"])
THROTTLED = Counter("touchline_throttled", "Calls that Slack answered with a rate limit", ["method"])
TAKEOVERS = Counter("touchline_takeovers", "Threads resumed after their worker was lost")
WORKERS = Gauge("touchline_workers", "Threads at work on this replica")

logger: Any = structlog.get_logger()


def configure(level: int = logging.INFO) -> None:
    """One JSON object a line, on standard error."""
    stamp: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=[_without_content, render], foreign_pre_chain=stamp)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def fault(error: BaseException) -> dict[str, Any]:
    """An exception's type and place. Its message may quote content."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": [f"{frame.filename}:{frame.lineno}" for frame in frames]}


def _without_content(_: Any, __: str, line: Any) -> dict[str, Any]:
    """Other libraries log payloads, so only the place of their line is kept."""
    record: logging.LogRecord = line["_record"]
    ours = record.name.startswith(("bot", "pipelines"))
    event = line["event"] if ours else f"{record.module}.{record.funcName}:{record.lineno}"
    error = fault(record.exc_info[1]) if record.exc_info and record.exc_info[1] else {}
    return {"event": event, "logger": record.name, "level": line["level"], "timestamp": line["timestamp"], **error}
