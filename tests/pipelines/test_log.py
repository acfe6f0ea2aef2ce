import pytest

from pipelines import File, ModelReplyEvent, ToolResultEvent, log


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
        b'{"id":"","format":2,"events":[]}',
        b'{"id":"","format":1,"events":[["FutureEvent",{}]]}',
        b'{"id":"","format":1,"events":[["ReplyEndEvent",{"ending":"future"}]]}',
    ],
)
def test_a_record_from_a_newer_release_is_not_guessed_at(record):
    with pytest.raises(log.UnknownFormatError):
        log.decode(record)
