"""Block Kit, judged by two validators that are not ours."""

from copy import deepcopy

import slackblocks
from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View

KNOWN_TO_SLACKBLOCKS = ("section", "markdown", "context", "header", "divider")


def validate_message(blocks):
    """Raises if either would refuse these blocks."""
    for block in deepcopy(blocks):
        parsed = Block.parse(block)
        assert parsed, f"slack_sdk does not know the block {block['type']}"
        parsed.to_dict()
    known = [block for block in blocks if block["type"] in KNOWN_TO_SLACKBLOCKS and "accessory" not in block]
    slackblocks.Message(channel="C0", blocks=[slackblocks.Block.from_dict(block) for block in deepcopy(known)])


def validate_view(view):
    View(**deepcopy(view)).to_dict()


def complaints(calls):
    for call in calls:
        try:
            if call.args.get("blocks"):
                validate_message(call.args["blocks"])
            if "view" in call.args:
                validate_view(call.args["view"])
        except Exception as error:
            yield f"An independent validator refuses {call.method}: {error!r}"
