"""`tell_team`, which only an aside has. It has no function: calling it ends the aside."""

from bot.tools.base import takes
from pipelines.tools.base import Tool

TELL_TEAM = Tool(
    name="tell_team",
    description="Pass the person's message on to the team, word for word. This ends your aside.",
    effect="read",
    schema=takes(
        {
            "withdraw": {
                "type": "boolean",
                "description": (
                    "True if the message objects to, corrects or could change anything that is waiting to be approved "
                    "or to run. It is then withdrawn, and the team may ask again. False only if it all still stands."
                ),
            }
        },
        required=["withdraw"],
    ),
)
