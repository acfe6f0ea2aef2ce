"""Logs and metrics. Both hold ids and counts, never content."""

import logging
import sys
import threading
import traceback
import warnings
from pathlib import Path
from typing import Any

import structlog
from prometheus_client import Counter, Gauge, Histogram
from structlog.processors import CallsiteParameter, CallsiteParameterAdder

import pipelines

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

_OUR_LOGGER = "bot.observe"
_OUR_FOLDERS = (Path(__file__).parent, Path(pipelines.__file__).parent)
_find_caller: Any = CallsiteParameterAdder(
    [CallsiteParameter.PATHNAME, CallsiteParameter.MODULE, CallsiteParameter.FUNC_NAME, CallsiteParameter.LINENO],
    additional_ignores=[__name__],
)

logger: Any = structlog.get_logger(_OUR_LOGGER)


class _OtherLogger(structlog.WriteLogger):
    """What `structlog.get_logger` gives to any other module. A tool's module shares our configuration too."""


def configure(level: int = logging.INFO) -> None:
    """One JSON object a line, on standard error. Of a line that other code logs, only its place is kept."""
    stamp: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[_redact_structlog_line, *stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_make_logger,
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=[_redact_logging_line, render], foreign_pre_chain=stamp)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)

    # By default, Python prints each of these straight to standard error, with its message.
    logging.raiseExceptions = False  # a line whose arguments do not fit its format
    warnings.showwarning = _log_warning
    sys.excepthook = lambda kind, error, trace: _log_uncaught(error)
    sys.unraisablehook = lambda details: _log_uncaught(details.exc_value)
    threading.excepthook = lambda details: _log_uncaught(details.exc_value)


def fault(error: BaseException) -> dict[str, Any]:
    """An exception's type and place. Its message may quote content."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": [f"{frame.filename}:{frame.lineno}" for frame in frames]}


def _make_logger(*names: object) -> structlog.WriteLogger:
    if names == (_OUR_LOGGER,):
        return structlog.WriteLogger(sys.stderr)
    return _OtherLogger(sys.stderr)


def _redact_structlog_line(source: Any, method: str, line: Any) -> Any:
    if not isinstance(source, _OtherLogger):
        return line
    place = _find_caller(source, method, {})
    if _is_ours(place["pathname"]):
        return line
    return {"event": f"{place['module']}.{place['func_name']}:{place['lineno']}"}


def _redact_logging_line(_: Any, __: str, line: Any) -> dict[str, Any]:
    record: logging.LogRecord = line["_record"]
    event = line["event"] if _is_ours(record.pathname) else f"{record.module}.{record.funcName}:{record.lineno}"
    error = fault(record.exc_info[1]) if record.exc_info and record.exc_info[1] else {}
    return {"event": event, "logger": record.name, "level": line["level"], "timestamp": line["timestamp"], **error}


def _is_ours(source_file: str) -> bool:
    """The file that logged the line decides, because any code can give its logger any name."""
    return any(Path(source_file).is_relative_to(folder) for folder in _OUR_FOLDERS)


def _log_warning(
    message: object, category: type[Warning], filename: str, lineno: int, file: object = None, line: object = None
) -> None:
    logger.warning("python_warning", category=category.__name__, at=[f"{filename}:{lineno}"])


def _log_uncaught(error: BaseException | None) -> None:
    if error is not None and not isinstance(error, SystemExit):  # SystemExit is a normal way to end a thread
        logger.error("uncaught_exception", **fault(error))
