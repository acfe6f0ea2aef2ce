import pytest

from pipelines import Agent, File, ModelReplyEvent, ToolResultEvent, log
from pipelines.testing import ScriptedModel, call


def test_events_come_back_as_they_were():
    events = [
        ModelReplyEvent(reply_id="r1", at=1.5, content=[{"input": {"list": [], "big": 2**70, "text": '漢"\n'}}]),
        ToolResultEvent(call_id="c", content="", files=[File(name="a.png", content=bytes(range(256)))]),
    ]
    record = log.encode(events, "worker-1:7")
    assert log.decode(record) == events and log.record_id(record) == "worker-1:7" and b"\n" not in record


@pytest.mark.parametrize(
    "record",
    [
        b'{"id":"","format":99,"events":[]}',
        b'{"id":"","format":1,"events":[["FutureEvent",{}]]}',
        b'{"id":"","format":1,"events":[["ReplyEndEvent",{"ending":"future"}]]}',
    ],
)
def test_a_record_from_a_newer_release_is_not_guessed_at(record):
    with pytest.raises(log.UnknownFormatError):
        log.decode(record)


async def test_a_call_nested_too_deep_to_be_read_back_is_never_logged():
    deep = []
    for _ in range(197):
        deep = [deep]
    agent = Agent("ops", model=ScriptedModel(call("anything", value=deep), "Never mind."))

    assert (await agent.reply("Go")).text == "Never mind."
    assert len(log.decode(log.encode(agent.log))) == len(agent.log)
