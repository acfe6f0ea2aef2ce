"""What is stored outside the logs, as JSON. Views import these, so nothing here reaches Redis."""

import time

from pydantic import BaseModel, Field


class OpenCard(BaseModel):
    """An open card, as far as a list of them needs to know it."""

    title: str
    ts: str
    approvers: list[str]
    excluded: list[str]  # barred, or counted already
    expires: float
    choices: list[str] | None = None  # only a question has them


class LatestRun(BaseModel):
    """A thread's latest run, as far as a list of them needs to know it."""

    title: str  # the start of its request or alert; empty if that was deleted
    status: str  # "running", "waiting" or its ending


class Note(BaseModel):
    """Something that every run in a channel is told."""

    id: str
    channel: str
    text: str
    maker: str = ""
    made: float = Field(default_factory=time.time)


class Schedule(Note):
    """Its text is its prompt. One from the config has a name and an owner, and no maker."""

    cron: str  # empty if it fires once
    timezone: str
    name: str = "schedule"
    owner: str = ""
    at: float = 0  # when it fires, if it does so once
