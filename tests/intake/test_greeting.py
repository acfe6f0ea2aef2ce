import pytest

from bot.config.load import parse_config
from bot.intake.greeting import greeting
from bot.sandbox.workspace import ALICE, BOB, BOT, OPS

NARROW = f"""
    entry = "reader"
    [agents.reader]
    tools = ["read_channel"]
    [agents.keeper]
    runbooks = "."
    tools = ["remember"]
    [channels.{OPS}]
    entry = "keeper"
    askers = ["{ALICE}"]
"""


async def test_it_greets_a_channel_once_and_not_one_shared_with_outsiders(world):
    await world.start(replicas=2)
    shared = world.workspace.add_channel("partners", [ALICE], is_ext_shared=True)
    new, last = (world.workspace.add_channel(name, [ALICE]) for name in ("new", "last"))
    await world.invite_bot(shared)
    world.workspace.emit_event(OPS, {"type": "member_joined_channel", "user": BOB, "channel": OPS})
    await world.invite_bot(new)
    await world.invite_bot(new)
    await world.channel(new).shows("this channel's history")
    await world.invite_bot(last)
    await world.channel(last).shows("Catch me up")
    assert [len(world.channel(channel).posts) for channel in (new, shared, OPS)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("config", "said", "unsaid"),
    [
        ("", ["history", "earlier threads", "Catch me up", "Mention me"], ["runbooks", "tools", "alerts"]),
        ("[agents.plain]", ["Explain this error"], ["history", "Catch me up", "as a file"]),
        (NARROW, ["runbooks", "Remember that", "people I am set up for"], ["history", "Catch me up"]),
    ],
)
def test_the_greeting_offers_three_things_that_the_channels_team_can_do(tmp_path, config, said, unsaid):
    text = greeting(parse_config(config, tmp_path), OPS, BOT)
    assert text.count("•") == 3
    assert [words for words in said + unsaid if words in text] == said
