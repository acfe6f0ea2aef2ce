"""Where the console is served, and the templates that draw its pages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import jinja2

from bot.console import formats
from bot.slack.lengths import clip
from bot.thread.inputs import ThreadId


@dataclass(frozen=True)
class Site:
    """The defaults are those of `touchline console`. The sandbox serves the pages beneath its own."""

    zone: ZoneInfo
    base: str = ""  # the path that every address begins with
    slack_url: str = "https://slack.com"
    names: Mapping[str, str] = field(default_factory=dict)  # of people and channels, by id, beyond what the logs give

    def slack_link(self, thread: ThreadId) -> str:
        return f"{self.slack_url}/archives/{thread.channel}/p{thread.ts.replace('.', '')}"

    def moment(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, self.zone)

    @cached_property
    def templates(self) -> jinja2.Environment:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("bot.console"),
            autoescape=True,
            finalize=formats.as_shown,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        templates.globals["site"] = self
        filters = (formats.argument, formats.count, formats.dollars, formats.duration, formats.shortened, formats.tone)
        templates.filters |= {function.__name__: function for function in (*filters, clip)}
        return templates
