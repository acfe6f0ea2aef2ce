"""Finds a `title`, `preview` or cap that does not fit its tool. `serve` and `doctor` both ask here."""

from collections.abc import Iterator, Mapping

from bot.config.conditions import in_words
from bot.config.schema import NOTE_ARGUMENT, Config, ToolSettings, suggest
from bot.config.titles import placeholders
from pipelines.tools.base import Tool
from pipelines.tools.declared import Declared

Faults = Iterator[str]


def card_faults(config: Config, tools: Mapping[str, Tool]) -> Iterator[tuple[str, str]]:
    """Each fault, after its tool's key in the config. `tools` holds those whose definitions are known."""
    for name, tool in tools.items():
        settings = config.tool(name)
        faults = [*_title_faults(settings, tool), *_cap_faults(settings, tool), *_preview_faults(config, tool, tools)]
        if NOTE_ARGUMENT in Declared.top(tool.schema).names():
            faults.append(f"its argument {NOTE_ARGUMENT} has a name that Touchline uses itself: rename it.")
        server, _, own_name = name.partition(".")
        for fault in faults:
            yield (f"mcp.{server}.tools.{own_name}" if own_name else f"tools.{name}"), fault


def why_no_preview(config: Config, preview: Tool) -> str | None:
    """Why this tool cannot be a preview. The server runs a preview for everyone, and without asking anyone."""
    settings = config.tool(preview.name)
    if preview.effect != "read":
        return 'is not a read: set its effect = "read" if it changes nothing'
    if preview.external:
        return "has nothing to run: name another tool"
    if (settings.approval or preview.default_approval) != "auto":
        return "needs approval itself: name a read that needs none"
    if settings.askers is not None or settings.rules or settings.caps:
        return "has askers, rules or caps, which a preview would bypass: name a read that has none"
    return None


def _title_faults(settings: ToolSettings, tool: Tool) -> Faults:
    for placeholder in placeholders(settings.title):
        yield from _argument_faults("its title", placeholder.argument, tool, as_number=placeholder.as_cents)


def _cap_faults(settings: ToolSettings, tool: Tool) -> Faults:
    for cap in settings.caps:
        if tool.external:
            yield "it runs nothing, so there is nothing to cap: remove its caps."
        if cap.sum is not None:
            yield from _argument_faults("a cap's sum", cap.sum, tool, as_number=True)
        for argument in cap.by:
            yield from _argument_faults("a cap's by", argument, tool, as_number=False)


def _argument_faults(subject: str, argument: str, tool: Tool, *, as_number: bool) -> Faults:
    schema = Declared.top(tool.schema)
    if not schema.takes(argument):
        fix = suggest(argument, schema.names(), f"they are {', '.join(schema.names()) or 'none'}")
        yield f'{subject} names "{argument}", which is not one of its arguments: {fix}'
    elif as_number and "number" not in (kinds := schema.child(argument).kinds()):
        yield f"{subject} needs a number, but {argument} is {in_words(kinds)}: declare it as an integer or a number."


def _preview_faults(config: Config, tool: Tool, tools: Mapping[str, Tool]) -> Faults:
    name = config.tool(tool.name).preview
    if name is None:
        return
    if name not in tools:
        server = name.partition(".")[0]
        listed = [other for other in tools if other.startswith(f"{server}.")]
        if listed:  # otherwise its server is down, or its own fault has been reported
            yield f'its preview is "{name}", which that server does not have: {suggest(name, listed, "name another")}'
        return
    preview = tools[name]
    if reason := why_no_preview(config, preview):
        yield f'its preview "{name}" {reason}.'
    given = Declared.top(tool.schema)
    wanted = Declared.top(preview.schema)
    for argument in wanted.names():
        is_required = argument in preview.schema.get("required", ()) and not preview.has_default(argument)
        if is_required and not given.takes(argument):
            yield f'its preview "{name}" needs "{argument}", which it lacks: give the two arguments the same name.'
        elif given.takes(argument) and not given.child(argument).kinds() & wanted.child(argument).kinds():
            yield f'its preview "{name}" takes "{argument}" as another type: give the two arguments the same type.'
