"""The life of a tool call: checked, approved, logged, run. Nothing else runs a tool.

A call's stage changes only when an event is folded in:

    Stage     The call is                     Event                          Next stage
    --------  ------------------------------  -----------------------------  -----------------------------------
    new       as the model wrote it           RequireUserConfirmEvent        asking
                                              RequireExternalExecutionEvent  external
                                              ToolStartEvent                 running
    asking    waiting for approval            UserConfirmResultEvent         approved, or done if it is refused
                                              RequireUserConfirmEvent        asking, with edited arguments
    approved  waiting for its turn            as for `new`, because it is reviewed again as it starts
    external  waiting for the caller          ExternalExecutionResultEvent   done
    running   logged as started               ToolResultEvent                done
                                              RequireOutcomeEvent            unknown
                                              StartUndoneEvent               new or approved, as it was before
    unknown   a write that may have happened  OutcomeEvent                   done, or approved to run it again
                                              LateResultEvent                done
    done      finished, with a status

A `ToolResultEvent` also ends a call at any other stage, when its arguments are refused or its run is stopped.

A host may have to *prepare* a new call to a sequential tool before anyone is asked about it. If that fails, so does the
call.

A write runs at most once because its `ToolStartEvent` is stored before it begins. A driver that finds a write at
`running` without having started it cannot know what happened, so it asks. Reads and idempotent calls just run again.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import TypeVar

from pipelines import events as e
from pipelines.engine import history
from pipelines.engine.driver import Driver, Job, Plan
from pipelines.engine.host import NOT_VALID
from pipelines.engine.records import Call, Reply, signature
from pipelines.log import MAX_FILE_BYTES
from pipelines.tools.base import (
    MAX_OUTPUT_BYTES,
    File,
    Notice,
    OutcomeUnknownError,
    Tool,
    ToolError,
    UncertainFailureError,
    describe,
)
from pipelines.tools.results import MAX_RESULT_BYTES, Secrets, cut

CANCEL_SECONDS = 5  # how long a call that timed out gets to end, before it counts as still running
_SLOW_TO_MASK = 1_000_000  # characters or bytes
_Value = TypeVar("_Value", str, File)


def plan_calls(reply: Reply, tools: Mapping[str, Tool], driver: Driver, notices: Sequence[Notice] = ()) -> Plan:
    """Reads run together. Writes are asked about together, and run singly, in call order."""
    is_behind_a_write = False
    first_sequential: Call | None = None
    for call in list(reply.batch.values()):
        tool = tools.get(call.asked_for)
        if call.stage == "done" or (tool and tool.delegated):
            continue
        if tool and tool.sequential:
            first_sequential = first_sequential or call
            is_its_turn = call is first_sequential
            must_prepare = is_its_turn and _must_prepare(call, tool, driver, notices)
            if must_prepare:
                yield Job((reply.id, call.id, "prepare"), partial(_prepare, call, tool, driver), call, call.starts)
            if must_prepare or not is_its_turn:
                is_behind_a_write = is_behind_a_write or tool.has_effect
                continue
        # A call that waits its turn is reviewed again as it starts, and if it is edited. The fold gives an edited call
        # new arguments in place of changing the old ones, so comparing by identity is enough.
        if call.stage in ("new", "approved") and driver.reviewed.get(call) is not call.arguments:
            reviewed = _review(call, tool, driver, notices)
            if isinstance(reviewed, e.Event):
                yield reviewed
            else:
                driver.reviewed[call] = call.arguments
        is_write = call.is_started_write or (tool is not None and tool.has_effect)
        if call.stage in ("new", "approved", "running") and not (is_write and is_behind_a_write):
            work = partial(_execute, call, tool, driver, notices)
            yield Job((reply.id, call.id), work, call, earlier_starts=call.starts)
        if is_write and call.status is None:
            is_behind_a_write = True


def failed(call: Call, message: str, status: e.Status = "error") -> e.ToolResultEvent:
    """The result of a call that did not succeed."""
    return e.ToolResultEvent(reply_id=call.reply.id, call_id=call.id, status=status, content=message)


def _must_prepare(call: Call, tool: Tool, driver: Driver, notices: Sequence[Notice]) -> bool:
    """A call that is about to be refused is not worth preparing."""
    if call.stage != "new" or not driver.host.must_prepare(call, tool):
        return False
    return not isinstance(_review(call, tool, driver, notices), e.ToolResultEvent)


async def _prepare(call: Call, tool: Tool, driver: Driver) -> e.Event:
    try:
        return await driver.host.prepare(call, tool)
    except Exception as error:
        reason = str(error) if isinstance(error, ToolError) else describe(error)
        return _refused(call, tool, await _masked(driver.host.secrets, reason), "error")


def _review(call: Call, tool: Tool | None, driver: Driver, notices: Sequence[Notice]) -> e.ToolCall | e.Event:
    """The exact call that may start now, or else the event that says why not."""
    state = driver.state
    host = driver.host
    if tool is None:
        return _refused(call, tool, host.secrets.clean(_why_missing(call, notices)), "error")
    is_new_write = call.stage == "new" and tool.has_effect
    if is_new_write and state.has_missed_correction(call):
        return _refused(call, tool, history.MISSED_CORRECTION, "withdrawn")
    try:
        arguments = tool.check(call.arguments)
        ruling = host.review(call, tool, arguments)
    except ToolError as error:
        return _refused(call, tool, host.secrets.clean(str(error)), "error", NOT_VALID)
    exact = e.ToolCall(id=call.id, name=tool.name, input=arguments)
    key = signature(tool.name, arguments)
    if call.stage == "new" and (earlier := state.refused.get((key, call.prepared))):
        return _refused(call, tool, history.refusal(earlier, "That was decided earlier."), earlier, ruling.name)
    if ruling.approval == "deny":
        return _refused(call, tool, history.refusal("denied", ruling.reason), "denied", ruling.name)

    repeats_unsure_write = call.stage == "new" and key in state.unsure
    was_asked_about = bool(call.definition)
    if ruling.approval == "ask" or repeats_unsure_write or was_asked_about:
        definition = host.definition(tool)
        is_same_call = call.definition == definition and key == call.signature
        if not (is_same_call and host.is_still_approved(call)):
            return e.RequireUserConfirmEvent(
                reply_id=call.reply.id,
                tool_calls=[exact],
                definition=definition,
                effect=tool.effect,
                ruling=ruling.name,
            )
    if tool.external:
        return e.RequireExternalExecutionEvent(reply_id=call.reply.id, tool_calls=[exact])
    return exact


def _why_missing(call: Call, notices: Sequence[Notice]) -> str:
    """A server that has not connected since the start has no tools, though an earlier process may have offered them."""
    for notice in notices:
        if notice.outage and call.asked_for.startswith(f"{notice.server}__"):
            return f"The MCP server {notice.server} is unavailable, so {call.asked_for} cannot run: {notice.outage}"
    return f"There is no tool named {call.asked_for}, or it is unavailable now."


def _refused(call: Call, tool: Tool | None, message: str, status: e.Status, ruling: str = "") -> e.ToolResultEvent:
    """The result of a call that may not start. If it was to be run again, its first attempt may have had an effect."""
    result = failed(call, message, status)
    result.effect = tool.effect if tool else None
    result.ruling = ruling
    result.uncertain = call.is_started_write
    return result


async def _execute(call: Call, tool: Tool | None, driver: Driver, notices: Sequence[Notice]) -> e.Event:
    """Take a call from its last review to the event that says what came of it."""
    host = driver.host
    if call.stage == "running" and call.effect == "write":  # an earlier driver started it
        still_running = await host.is_running_elsewhere(call)
        reason = "the process that began it is not answering" if still_running else "the process that ran it stopped"
        return _unknown(call, tool, driver, reason, still_running=still_running)
    if tool:
        await host.before_call(call, tool)
    # Nothing is awaited between this last review and the start, so what was reviewed is what runs.
    exact = _review(call, tool, driver, notices)
    if isinstance(exact, e.Event):
        return exact
    assert tool
    start = e.ToolStartEvent(reply_id=call.reply.id, tool_call=exact, effect=tool.effect)
    if tool.is_unrepeatable and (reason_to_doubt := host.may_have_run(call)):
        driver.append(start)  # it stands for the start that the log may have lost
        return _unknown(call, tool, driver, reason_to_doubt)

    start.process = host.process if tool.is_unrepeatable else ""
    driver.append(start)
    attempt = call.id, call.starts
    driver.attempts.add(attempt)
    work: asyncio.Task[e.ToolResultEvent] | None = None
    try:
        await host.stored(durably=tool.has_effect)
        if tool.has_effect and not host.may_begin(call):
            return e.StartUndoneEvent(reply_id=call.reply.id, call_id=call.id)
        work = driver.spawn(_run(call, tool, driver))
        work.add_done_callback(lambda _: driver.attempts.discard(attempt))
    finally:
        if work is None:
            driver.attempts.discard(attempt)

    result = await _wait_for(work, call, tool, driver)
    if result.status != "unknown":
        return result
    if tool.is_unrepeatable:
        return _unknown(call, tool, driver, result.content, still_running=not work.done())
    return _failure(call, tool, f"The call gave no result: {result.content}. It is safe to try again.", certain=False)


async def _wait_for(work: asyncio.Task[e.ToolResultEvent], call: Call, tool: Tool, driver: Driver) -> e.ToolResultEvent:
    """The call's result, whose status is `unknown` if it timed out."""
    try:
        await asyncio.wait([work], timeout=tool.timeout)
        if work.done():
            return work.result()
        _cancel(work, tool)
        if tool.is_unrepeatable and tool.interruptible:  # it may be run again only once this attempt is over
            await asyncio.wait([work], timeout=CANCEL_SECONDS)
    except asyncio.CancelledError:
        _cancel(work, tool)
        _report_late(work, call, tool, driver)
        raise
    if work.done() and not work.cancelled() and work.result().status == "ok":
        return work.result()
    _report_late(work, call, tool, driver)
    return failed(call, f"it timed out after {tool.timeout:g} s", "unknown")


async def _run(call: Call, tool: Tool, driver: Driver) -> e.ToolResultEvent:
    """The result holds the call's whole output. The host shortens it as it is logged."""
    secrets = driver.host.secrets
    try:
        output = await driver.host.run_tool(call, tool)
    except OutcomeUnknownError as error:
        return failed(call, secrets.clean(str(error)), "unknown")
    except ToolError as error:
        return _failure(call, tool, await _masked(secrets, str(error)), certain=True)
    except UncertainFailureError as error:
        return _failure(call, tool, await _masked(secrets, str(error)), certain=False)
    except Exception as error:
        return _failure(call, tool, await _masked(secrets, describe(error)), certain=False)
    except asyncio.CancelledError:  # nobody reads this if we cancelled it; otherwise the tool did so itself
        return failed(call, "it was cancelled", "unknown")
    kept, note = _within_limit(output.files)
    return e.ToolResultEvent(
        reply_id=call.reply.id,
        call_id=call.id,
        content=await _masked(secrets, output.text + note),
        files=[await _off_loop_if_large(secrets.mask_file, file, len(file.content)) for file in kept],
        media=list(output.media),
    )


async def _masked(secrets: Secrets, text: str) -> str:
    masked = await _off_loop_if_large(secrets.mask, text, len(text))
    return cut(masked, MAX_OUTPUT_BYTES + MAX_RESULT_BYTES)  # The margin shows the host that the limit was passed.


async def _off_loop_if_large(mask: Callable[[_Value], _Value], value: _Value, size: int) -> _Value:
    """Masking megabytes would hold up every other conversation. Anything smaller is quicker than a thread."""
    return await asyncio.to_thread(mask, value) if size > _SLOW_TO_MASK else mask(value)


def _failure(call: Call, tool: Tool, message: str, *, certain: bool) -> e.ToolResultEvent:
    """The result of a call that ran and failed. For a write, it tells the agent whether it may try again."""
    result = failed(call, message)
    was_tried_before = call.starts > 1  # nobody knows what came of the earlier attempt
    result.uncertain = tool.has_effect and (was_tried_before or not certain)
    if tool.is_unrepeatable:
        earlier = f"{history.TRIED_BEFORE} " if was_tried_before else ""
        result.content += f"\n\n{earlier}{history.UNCERTAINLY_FAILED if result.uncertain else history.CERTAINLY_FAILED}"
    return result


def _within_limit(files: Sequence[File]) -> tuple[list[File], str]:
    """The files that fit the limit for one call, and a note for the model about any that do not."""
    kept = []
    left_out = []
    room = MAX_FILE_BYTES
    for file in files:
        if len(file.content) <= room:
            kept.append(file)
            room -= len(file.content)
        else:
            left_out.append(file.name)
    if not left_out:
        return kept, ""
    limit = f"one call's files may total {MAX_FILE_BYTES // 1_000_000} MB"
    return kept, f"\n\nThe call ran, but these files were not shared, because {limit}: {', '.join(left_out)}"


def _cancel(work: asyncio.Task[e.ToolResultEvent], tool: Tool) -> None:
    """A write that cannot be interrupted is left running, so that its result is not lost."""
    if (tool.interruptible or not tool.has_effect) and not work.cancelling():
        work.cancel()


def _report_late(work: asyncio.Task[e.ToolResultEvent], call: Call, tool: Tool, driver: Driver) -> None:
    """Nobody waits for the call any more. If it is a write and finishes all the same, people need to know."""
    attempt = call.starts

    def report(_: object) -> None:
        if not work.cancelled() and (result := work.result()).status != "unknown":
            driver.host.late(as_late(result, call.name, attempt))

    if tool.has_effect:
        work.add_done_callback(report)


def as_late(result: e.ToolResultEvent, name: str, attempt: int) -> e.LateResultEvent:
    """The result of a write, for a driver that has given up waiting for it."""
    return e.LateResultEvent(**dict(result), name=name, attempt=attempt)


def _unknown(
    call: Call, tool: Tool | None, driver: Driver, reason: str, *, still_running: bool = False
) -> e.RequireOutcomeEvent:
    return e.RequireOutcomeEvent(
        reply_id=call.reply.id,
        tool_call=e.ToolCall(id=call.id, name=call.name, input=deepcopy(call.arguments)),
        reason=reason,
        still_running=still_running,
        definition=driver.host.definition(tool) if tool else "",
    )
