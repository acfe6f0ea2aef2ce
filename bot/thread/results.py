"""What came of a call, in the few words that cards and receipts use. It is read from the log, never from a model."""

from typing import Literal

from pipelines.engine import history
from pipelines.engine.records import Call

Result = Literal["ran", "failed", "failed_uncertainly", "unknown", "not_run"]


def result_of(call: Call) -> Result:
    """What came of a call that is done."""
    if not call.starts:
        return "not_run"
    if call.status == "ok":
        return "ran"
    if call.status != "error":
        return "unknown"
    return "failed_uncertainly" if call.uncertain else "failed"


def error_of(call: Call) -> str:
    """A failed call's error, without the advice that the model was given with it."""
    return call.result.removesuffix(history.CERTAINLY_FAILED).removesuffix(history.UNCERTAINLY_FAILED).strip()


def waits_for_earlier_write(call: Call) -> bool:
    if call.stage != "approved" or call.effect == "read":
        return False
    open_writes = (other for other in call.reply.batch.values() if other.stage != "done" and other.effect != "read")
    return next(open_writes) is not call
