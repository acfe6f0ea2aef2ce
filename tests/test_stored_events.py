"""The stored format, frozen, so that a rename in the source cannot change it unnoticed.

Each line of a table is a name and its fields. A field that has a default is followed by it, as JSON.

To add an event or an input, add a line. To add a field, add a line with the same name and the new field, which must
have a default. Never change or remove what is here: Redis holds data that was written under it.
"""

import inspect
import json
from collections import defaultdict
from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import bot.thread.events  # noqa: F401  (it adds the server's events)
from bot.config.schema import Config
from bot.intake.schedules import Scheduler
from bot.runtime import timers
from bot.storage.catalog import Catalog
from bot.storage.records import LatestRun, Note, OpenCard, Schedule
from bot.storage.schedules import ScheduleStore
from bot.thread.inputs import Input, ThreadId
from bot.tools.builtins import described_builtins
from pipelines.events import Event

EVERY_EVENT = 'reply_id="" at=0'

EVENTS = """
AbandonedEvent agent run_id usage
CheckEvent tool_call
ContinueEvent
ExternalExecutionResultEvent execution_results
LateResultEvent call_id name attempt content status="ok" uncertain=false files=[]
MessageEvent msg
ModelReplyEvent content paused=false heard=0 setup="" usage={} files=[]
OutcomeEvent call_id outcome
ReplyEndEvent ending="completed" reason="" declined=false
ReplyStartEvent path kind="agent" role="member" parent="" call_id="" resets=false
RequireContinueEvent reason
RequireExternalExecutionEvent tool_calls
RequireOutcomeEvent tool_call reason still_running=false definition=""
RequireUserConfirmEvent tool_calls definition=""
RetryEvent reason usage={} down=false
StartUndoneEvent call_id
SummaryEvent text heard=0 usage={}
TextDeltaEvent delta
ToolResultEvent call_id content status="ok" uncertain=false files=[]
ToolStartEvent tool_call effect="write" process=""
UserConfirmResultEvent confirm_results
UserInterruptEvent by="" reason="" after_writes=false
VerdictEvent round verdict
AttemptEnded card
Copied card places reminder=false
Dropped keys error=""
Edited call_id user
Heard msg alert=false caught_up=false
LogDoubted posts=[]
Noticed text
OldReactions users
PostDeleted ts
Posted lane="thread" channel="" ts="" labels=[]
Posting lane="thread" channel="" stream=false file="" label=""
Redirected keys users
Redrawn channel="" ts looks
Settled card decision by=[] note=""
Standing user guest
StopHeard ts user typed=false ended_run=false button=false target=""
Streaming ts=""
TermsSet card terms
Used ts user
Voted card user
RequireUserConfirmEvent effect="write"
ToolResultEvent effect=null
VerdictEvent malformed=false
Settled shows_result=false
AsideAsked msg
AsideCalled agent user tool_call status content
AsideEnded ts ending agent="" answer=""
CapsReached call_id caps
CapsRead card caps
CardsBatched cards title="" totals=[] among=0
PreviewChanged call_id preview
PreviewTaken card preview
PreviewsAttached cards
SharesReserved call_id id amounts
SharesReturned id
AsideAsked alerts=[]
Heard headline=""
MessageChanged ts version replaces=false
MessageDeleted ts
Redirected because="refused"
SharingNoted
ThreadGone
ContainerLostEvent
ModelReplyEvent container=""
Used call_ids=[]
ChangesProposed call_id checkout parent repository preview
WorkspaceChanged workspace call_id="" checkout
RequireUserConfirmEvent ruling=""
ToolResultEvent ruling=""
ToolResultEvent media=[]
DataKept id name size digest is_text=false note="" ts="" upload=false
DataExpired
"""

INPUTS = """
message id ts user="" bot="" text="" files=[] direct=false to_others=false shared=false too_long=false
stop id ts user typed=false target="" card="" place=null
click id user card verb place choice=0 reason="" arguments={}
trigger id ts name prompt owner alert="" maker="" shared=false
late id result
stray id channel ts labels=[]
deletion id ts
click rows=[] answer=""
message edited="" changed="" only_context=false
stop text=""
trigger files=[]
"""

# What events and inputs hold, and what is stored outside the logs. These names are of classes, and are not stored.
PARTS = """
ConfirmResult confirmed tool_call reason="" refusal="denied"
ExternalResult call_id content status="ok"
File name content
Msg name content role="request" time=""
Note id channel text maker="" made=time()
OpenCard title ts approvers excluded expires
Place channel thread_ts=null
Schedule id channel text maker="" made=time() cron timezone name="schedule" owner=""
SlackMsg name content role="request" time="" ts="" user="" owner=""
Terms approvers as_requester=false quorum=1 barred=[] void=[] expires remind=0 too_few=false
ToolCall id name input
Usage model="" input=0 output=0 cost=0
Msg for_everyone=false
SlackMsg for_everyone=false
Terms title="" over=[]
CapUse key sum=null by=[] max per over left passes=false
Preview tool text digest=""
Msg must_be_read=false user=""
OpenCard choices=null
LatestRun title status
Schedule at=0
SlackMsg timezone=""
SlackMsg must_be_read=false version=null copied=false
Checkout branch="" base patch=null tree
Patch id size
Preview summary=""
Version changed="" edited="" digest length files=[] was_direct=false
"""

# Every value of a field that has a fixed set of them.
CHOICES = """
agent team goalkeeper
entry member worker validator
read idempotent write
ok error interrupted unknown skipped
denied expired withdrawn
pass fail impossible
completed passed exhausted impossible interrupted error
request update context
happened again skip
approved denied edited withdrawn expired answered happened again skipped continued
thread copies progress
approve deny edit choose happened again skip answer continue
answered told failed stopped
refused shared gone
"""

# Docket's tasks, with their arguments in order.
TASKS = {
    "watchdog": [],
    "wake": ["thread"],
    "retire": [],
    "fire": ["place", "id", "due"],
}

# An open card holds its tool's definition, and is asked about again if that changes.
DEFINITIONS = {
    "remember": "29a03e6748125a85",
    "schedule": "8a6cda5132b17733",
}


def frozen(table, shared=""):
    fields = defaultdict(lambda: set(shared.split()))
    for line in table.strip().splitlines():
        name, *words = line.split()
        fields[name].update(words)
    return dict(fields)


def stored_fields(model):
    """The model's fields, written as in the tables."""
    words = set()
    for name, field in model.model_fields.items():
        if field.exclude:
            continue
        word = field.serialization_alias or name
        if field.default_factory:
            word += f"={field.default_factory.__name__}()"
        elif isinstance(field.default, BaseModel):  # its own defaults are frozen among the parts
            word += f"={field.default.model_dump_json(exclude_defaults=True)}"
        elif not field.is_required():
            word += f"={json.dumps(to_jsonable_python(field.default), separators=(',', ':'))}"
        words.add(word)
    return words


def event_types(base=Event):
    for subclass in base.__subclasses__():
        if subclass.__module__.startswith(("bot.", "pipelines.")):
            yield subclass
            yield from event_types(subclass)


def types_within(annotation):
    """A type, and every type that its values can hold."""
    yield annotation
    if is_model(annotation):
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = [] if get_origin(annotation) is Literal else get_args(annotation)
    for each in inner:
        yield from types_within(each)


def is_model(annotation):
    return get_origin(annotation) is None and inspect.isclass(annotation) and issubclass(annotation, BaseModel)


def stored_types():
    models = (*event_types(), Input, Note, Schedule, OpenCard, LatestRun)
    return [each for model in models for each in types_within(model)]


def test_events_keep_their_names_fields_and_defaults():
    assert {event.stored_as: stored_fields(event) for event in event_types()} == frozen(EVENTS, EVERY_EVENT)


def test_each_stored_name_is_read_back_as_the_event_that_wrote_it():
    assert [event for event in event_types() if Event.by_stored_name[event.stored_as] is not event] == []


def test_inputs_keep_their_kinds_fields_and_defaults():
    found = {}
    for model in get_args(Input):
        kind = model.model_fields["kind"].default
        found[kind] = stored_fields(model) - {f'kind="{kind}"'}
    assert found == frozen(INPUTS)


def test_the_parts_keep_their_fields_and_defaults():
    parts = [each for each in stored_types() if is_model(each) and not issubclass(each, Event | Input)]
    assert {part.__name__: stored_fields(part) for part in parts} == frozen(PARTS)


def test_fields_with_fixed_values_keep_them():
    found = {value for each in stored_types() if get_origin(each) is Literal for value in get_args(each)}
    assert found == {*CHOICES.split(), *frozen(INPUTS)}


async def test_dockets_tasks_keep_their_names_and_arguments(database):
    docket = database.docket
    dockets_own = set(docket.tasks)
    timers.register(docket, pool=None, store=None, catalog=None, retention=None)
    scheduler = Scheduler(config=Config(entry=""), slack=None, schedules=ScheduleStore(database), pool=None, tasks=None)
    await scheduler.start(docket)

    found = {}
    for name in docket.tasks.keys() - dockets_own:
        parameters = inspect.signature(docket.tasks[name]).parameters.values()
        found[name] = [each.name for each in parameters if each.default is each.empty]  # Docket supplies the others
    assert found == TASKS


async def test_timers_and_schedules_are_booked_under_the_same_keys_and_task_names(database):
    async def wake(thread): ...

    async def fire(place, id, due): ...

    database.docket.register(wake)
    database.docket.register(fire)
    yearly = Schedule(id="s1", channel="C1", text="Report.", cron="0 9 1 1 *", timezone="UTC")

    await Catalog(database).set_timer(ThreadId("T1", "C1", "1.5"), at=4e9)
    await ScheduleStore(database).book("C1", yearly)

    booked = (await database.docket.snapshot()).future
    assert {task.key: task.function_name for task in booked} == {"timer:T1:C1:1.5": "wake", "schedule:s1": "fire"}


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Tokyo"])
def test_built_in_tools_that_need_approval_keep_their_definitions(timezone):
    tools = described_builtins(timezone).values()
    assert {tool.name: tool.definition for tool in tools if tool.default_approval == "ask"} == DEFINITIONS
