"""`touchline runs export`: a stored thread's first run, as a `[[runs]]` case."""

import json
import re
from collections.abc import Iterable
from typing import Any

import tomli_w

from bot.config.schema import Config
from bot.slack.text import visible
from bot.thread.inputs import ThreadId
from bot.thread.runs import all_words
from bot.thread.state import ThreadState
from bot.tools.ask_user import ASK_USER
from pipelines.engine import history
from pipelines.engine.records import ASSIGN, Call, Run
from pipelines.events import Event, Msg
from pipelines.tools.base import SERVER_TOOLS, Json
from pipelines.tools.results import Secrets
from pipelines.tools.values import walk

_ADVICE_TO_MODEL = re.compile(  # The driver adds this to a failed write's result, and will again in the case.
    f"\n\n({re.escape(history.TRIED_BEFORE)} )?"
    f"({re.escape(history.CERTAINLY_FAILED)}|{re.escape(history.UNCERTAINLY_FAILED)})$"
)


def export_case(config: Config, thread: ThreadId, events: Iterable[Event], secrets: Secrets) -> str | None:
    """The case as TOML, which can be added to the end of a file of cases. There is none without a request."""
    run, messages = _first_run(events)
    asked = [all_words(msg) for msg in messages if msg.role == "request"]
    if not (run and asked):
        return None
    case: Json = {"ask": "\n\n".join(asked)}
    case["context"] = [f"{msg.name}: {all_words(msg)}" for msg in messages if msg.role != "request"]
    entry = run.root.path.partition("/")[0]
    if thread.channel in config.channels:
        case["channel"] = thread.channel
    if entry != config.entry_in(thread.channel):
        case["entry"] = entry
    writes = [call for call in run.calls if call.effect != "read"]
    case["results"] = [*_results(run), *_server_tool_results(run)]
    case["calls"] = [_table(call.name, _as_proposed(call)) for call in writes if call.starts]
    masked = case | {key: _masked(case[key], secrets) for key in ("ask", "context", "results", "calls")}

    notes = [f"The first run of {thread}."]
    if masked != case:
        notes.append("It held a credential or the value of a ${VAR}, which is masked here.")
    if "channel" not in case and any(name.startswith("#") for name in config.channels):
        notes.append(f"If {thread.channel} is a #name under [channels], add that name as `channel`.")
    if not run.root.ending:
        notes.append("It had not ended, so it may lack some calls.")
    for name in dict.fromkeys(call.name for call in writes if not call.starts):
        notes.append(f"A call to {name} did not run, so it is left out. If none should be made, name it in `never`.")
    comments = "".join(f"# {' '.join(note.split())}\n" for note in notes)
    table = _as_toml({key: value for key, value in masked.items() if value})
    return re.sub(r"[^\t\n -~]", _escape_if_hidden, f"\n{comments}{table}")


def _first_run(events: Iterable[Event]) -> tuple[Run | None, list[Msg]]:
    """The run, and the messages that it could read. The whole log is folded, so that deleted ones are gone."""
    state = ThreadState()
    run = None
    message_count = 0
    for event in events:
        state.apply(event)
        run = run or state.run
        if run and state.live is run:
            message_count = len(state.messages)
    return run, [msg for msg in state.messages[:message_count] if all_words(msg).strip()]


def _results(run: Run) -> Iterable[Json]:
    calls = [call for call in run.calls if call.status and (call.starts or _is_answered_question(call))]
    for call in calls:
        siblings = [other for other in calls if other.name == call.name]
        # Claude never words a question in the same way twice, so answers are given in order.
        arguments = {} if call.name == ASK_USER.name else _telling_apart(call, siblings)
        result = _table(call.name, arguments) | {"text": _ADVICE_TO_MODEL.sub("", call.result)}
        yield result if call.status == "ok" else result | {"error": True}


def _is_answered_question(call: Call) -> bool:
    return call.name != ASSIGN and call.status == "ok"


def _server_tool_results(run: Run) -> Iterable[Json]:
    blocks = [block for reply in run.root.all_replies() for block in reply.remote]
    names = {block["id"]: block["name"] for block in blocks if block["type"] == "server_tool_use"}
    for block in blocks:
        if name := names.get(block.get("tool_use_id")):
            # Claude's sandbox names its calls for what they do, such as `bash_code_execution`.
            yield {"tool": name if name in SERVER_TOOLS else "code_execution", "text": history.remote_result(block)}


def _telling_apart(call: Call, siblings: list[Call]) -> Json:
    """Only the arguments in which the calls to a tool differ, since Claude seldom repeats all of them exactly."""
    arguments = _as_proposed(call).items()
    return {name: value for name, value in arguments if any(other.arguments.get(name) != value for other in siblings)}


def _as_proposed(call: Call) -> Json:
    """The arguments that a person did not edit. Nobody edits a call in a case."""
    if call.name == "schedule":  # its arguments hold dates, which would differ on another day
        return {}
    proposed = call.proposed or call.arguments
    return {name: value for name, value in call.arguments.items() if proposed.get(name) == value}


def _table(tool: str, arguments: Json) -> Json:
    arguments = _without_nulls(arguments)
    return {"tool": tool, "args": arguments} if arguments else {"tool": tool}


def _without_nulls(table: Json) -> Json:
    """TOML has no null. A key can be left out, but an item of a list cannot, so a list with one is left out whole."""
    kept = {}
    for key, value in table.items():
        if isinstance(value, dict):
            kept[key] = _without_nulls(value)
        elif all(part is not None for _, part in walk(value, ())):
            kept[key] = value
    return kept


def _masked(value: Any, secrets: Secrets) -> Any:
    """The log masks only what tools give. A person can paste a secret too, and cases are committed."""
    if isinstance(value, dict):
        return {key: _masked(part, secrets) for key, part in value.items()}
    if isinstance(value, list):
        return [_masked(part, secrets) for part in value]
    return secrets.mask(value) if isinstance(value, str) else value


def _as_toml(case: Json) -> str:
    has_carriage_return = "\\r" in json.dumps(case)  # a string of several lines would lose it
    # The writer may put a short list of tables on one line, after which no other case could be added.
    table = tomli_w.dumps({"runs": case}, multiline_strings=not has_carriage_return)
    return table.replace("[runs]", "[[runs]]", 1)


def _escape_if_hidden(match: re.Match[str]) -> str:
    """What people and tools wrote must not steer a terminal, or hide from whoever reads the case."""
    character = match[0]
    return character if visible(character) == character else f"\\U{ord(character):08x}"
