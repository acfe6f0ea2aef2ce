"""Made-up values for a config's unset `${VAR}`s, so that `doctor` and `test` can build it without its secrets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from bot.config.schema import Config, McpTable, ToolTable, WorkspaceTable
from pipelines.tools.template import VARIABLE

WithVariables = ToolTable | McpTable | WorkspaceTable


def stand_ins_of(table: WithVariables) -> dict[str, str]:
    """The table's unset variables, each with a value that would be well formed in its place."""
    if isinstance(table, WorkspaceTable):
        return {name: "1" for name in VARIABLE.findall(table.repo or "") if not os.environ.get(name)}
    request = table if isinstance(table, McpTable) else table.http
    url = (request.url or "") if request else ""
    headers = request.headers if request else {}
    client = table.client_templates() if isinstance(table, McpTable) else []
    stand_ins = {}
    for template in (url, *table.env.values(), *headers.values(), *client):
        for name in VARIABLE.findall(template):
            if not os.environ.get(name):
                starts_the_url = url.startswith(f"${{{name}}}")
                stand_ins[name] = "https://unset.invalid" if starts_the_url else "1"
    return stand_ins


@contextmanager
def stand_ins_for_unset_variables(config: Config) -> Iterator[None]:
    """Let definitions be built without their secrets."""
    tables: list[WithVariables] = [*config.tools.values(), *config.mcp.values(), *config.workspaces.values()]
    stand_ins: dict[str, str] = {}
    for table in tables:
        stand_ins |= stand_ins_of(table)
    os.environ.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del os.environ[name]
