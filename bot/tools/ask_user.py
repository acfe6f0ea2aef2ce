"""`ask_user`. It has no function: its call opens a question card, and the answer is its result."""

from pipelines.tools.base import Tool

ASK_USER = Tool(
    name="ask_user",
    description="Ask the person who started this run a question, and wait for their answer.",
    effect="read",
    schema={
        "type": "object",
        "properties": {
            "question": {"type": "string", "pattern": r"\S", "maxLength": 8000},
            "choices": {
                "type": "array",
                "description": "Answers to offer as buttons. They can always type another.",
                "items": {"type": "string", "minLength": 1, "maxLength": 75},
                "maxItems": 10,
                "default": [],
            },
        },
        "required": ["question"],
        "additionalProperties": False,
    },
)
