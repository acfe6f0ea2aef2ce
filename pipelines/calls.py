"""The life of a tool call: checked, approved, logged, run. Nothing else runs a tool."""

import asyncio
from collections.abc import Mapping
from copy import deepcopy
from functools import partial

from pipelines import events as e
from pipelines import history
from pipelines.driver import Driver, Job, Plan
from pipelines.records import Call, Reply, signature
from pipelines.tools import OutcomeUnknownError, Tool, ToolError, describe


def plan_calls(reply: Reply, tools: Mapping[str, Tool], driver: Driver) -> Plan:
    """Reads run together. Writes are asked about together, and run singly, in call order."""
    write_ahead = False
    for call in list(reply.batch.values()):
        if call.stage == "done" or (write_ahead and driver.queued.get(call) is call.arguments):
            continue  # a queued write is reviewed again when it is edited, and at its turn
        if (tool := tools.get(call.asked_for)) and tool.delegated:
            continue
        if call.stage in ("new", "approved") and isinstance(step := _clear(call, tool, driver), e.Event):
            yield step
        writes = call.is_started_write or (tool is not None and tool.effect != "read")
        if writes and write_ahead:
            driver.queued[call] = call.arguments
        elif call.stage in ("new", "approved", "running"):
            yield Job((reply.id, call.id), partial(_execute, call, tool, driver), call)
        write_ahead = write_ahead or (writes and call.status is None)


def failed(call: Call, message: str, status: e.Status = "error") -> e.ToolResultEvent:
    return e.ToolResultEvent(reply_id=call.reply.id, call_id=call.id, status=status, content=message)


def _clear(call: Call, tool: Tool | None, driver: Driver) -> e.ToolCall | e.Event:
    """The exact call that may start now, or else the event that says why not."""
    state, host = driver.state, driver.host
    if tool is None:
        return failed(call, f"There is no tool named {call.asked_for}, or it is unavailable now.")
    try:
        arguments = tool.check(call.arguments)
    except ToolError as error:
        return failed(call, host.secrets.clean(str(error)))
    exact, key = e.ToolCall(id=call.id, name=tool.name, input=arguments), signature(tool.name, arguments)
    if call.stage == "new" and key in state.refused:
        return failed(call, history.refusal(state.refused[key], "That was decided earlier."), state.refused[key])
    approval, reason = host.review(call, tool, arguments)
    if approval == "deny":
        return failed(call, history.refusal("denied", reason), "denied")
    if approval == "ask" or (key in state.unsure and call.stage == "new") or call.definition:
        approved = call.definition == tool.definition and key == call.signature and host.stands(call, tool)
        if not approved:
            return e.RequireUserConfirmEvent(reply_id=call.reply.id, tool_calls=[exact], definition=tool.definition)
    return e.RequireExternalExecutionEvent(reply_id=call.reply.id, tool_calls=[exact]) if tool.external else exact


async def _execute(call: Call, tool: Tool | None, driver: Driver) -> e.Event:
    if call.stage == "running" and call.effect == "write":
        return _unknown(call, "the process that ran it stopped")
    if tool:
        await driver.host.before_call(call, tool)
    # Nothing is awaited between this last review and the start, so what was reviewed is what runs.
    exact = _clear(call, tool, driver)
    if isinstance(exact, e.Event):
        return exact
    assert tool
    driver.append(e.ToolStartEvent(reply_id=call.reply.id, tool_call=exact, effect=tool.effect))
    await driver.host.stored(durably=tool.effect != "read")

    work: asyncio.Task[e.ToolResultEvent] = driver.spawn(_run(call, tool, driver))
    try:
        await asyncio.wait([work], timeout=tool.timeout)
    except asyncio.CancelledError:
        _give_up(work, call, tool, driver)
        raise
    if work.done():
        result = work.result()
    else:
        _give_up(work, call, tool, driver)
        result = failed(call, f"it timed out after {tool.timeout:g} s", "unknown")
    if result.status != "unknown":
        return result
    if tool.effect == "write":
        return _unknown(call, result.content, still_running=not work.done() and not tool.interruptible)
    return failed(call, f"The call gave no result: {result.content}. It is safe to try again.")


async def _run(call: Call, tool: Tool, driver: Driver) -> e.ToolResultEvent:
    secrets = driver.host.secrets
    try:
        output = await tool.run(deepcopy(call.arguments), driver.host.context(call))
    except OutcomeUnknownError as error:
        return failed(call, secrets.clean(str(error)), "unknown")
    except ToolError as error:
        return failed(call, secrets.clean(str(error)))
    except Exception as error:
        return failed(call, secrets.clean(describe(error)))
    except asyncio.CancelledError:  # nobody reads this if we cancelled it; otherwise the tool did so itself
        return failed(call, "it was cancelled", "unknown")
    files = [secrets.mask_file(file) for file in output.files]
    return e.ToolResultEvent(reply_id=call.reply.id, call_id=call.id, content=secrets.clean(output.text), files=files)


def _give_up(work: asyncio.Task[e.ToolResultEvent], call: Call, tool: Tool, driver: Driver) -> None:
    """End the call if it can be ended. If a write finishes all the same, people need to know."""
    attempt = call.starts

    def report(_: object) -> None:
        if not work.cancelled() and (result := work.result()).status != "unknown":
            ids = {"reply_id": call.reply.id, "call_id": call.id, "name": call.name}
            driver.host.late(e.LateResultEvent(**ids, attempt=attempt, content=result.content, status=result.status))

    if tool.interruptible or tool.effect == "read":
        work.cancel()
    if tool.effect != "read":
        work.add_done_callback(report)


def _unknown(call: Call, reason: str, *, still_running: bool = False) -> e.RequireOutcomeEvent:
    shown = e.ToolCall(id=call.id, name=call.name, input=deepcopy(call.arguments))
    return e.RequireOutcomeEvent(reply_id=call.reply.id, tool_call=shown, reason=reason, still_running=still_running)
