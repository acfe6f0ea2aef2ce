"""`note_for_approver`: an agent's reason for a call, which the card shows as the agent's own claim.

Models put no visible text beside a call, so an argument is the only way to get their reason. It is offered to the
model, and taken off again as the call is folded in. So no rule, signature or tool ever sees it.
"""

from bot.config.schema import NOTE_ARGUMENT, ToolSettings
from pipelines.engine.records import Call
from pipelines.tools.base import Tool

_SCHEMA = {
    "type": "string",
    "description": "One or two sentences for the person who may have to approve this call: why it is right.",
}


def offer_note(tool: Tool, settings: ToolSettings) -> Tool:
    """The tool, offered with the note if a call to it may need approval."""
    approvals = {settings.approval or tool.default_approval, *settings.approvals_named()}
    if approvals <= {"auto", "deny"}:
        return tool
    return tool.with_host_arguments({NOTE_ARGUMENT: _SCHEMA})


def take_note(call: Call) -> str:
    """Take the note off a call that a model has just made."""
    if not isinstance(call.arguments, dict) or NOTE_ARGUMENT not in call.arguments:
        return ""
    call.arguments = dict(call.arguments)  # the model's history keeps the call as it was written
    note = call.arguments.pop(NOTE_ARGUMENT)
    return note.strip() if isinstance(note, str) else ""
