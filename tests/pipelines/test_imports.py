import ast
import subprocess
import sys
from pathlib import Path

import pipelines

LIBRARY = Path(pipelines.__file__).parent
SERVER = {"bot", "slack_bolt", "slack_sdk", "redis", "docket"}


def test_no_module_of_the_library_imports_the_server_slack_or_redis():
    for path in LIBRARY.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert not SERVER & {name.partition(".")[0] for name in names}, path


def test_importing_the_library_loads_none_of_them_and_nothing_heavy():
    program = [sys.executable, "-c", "import sys, pipelines.testing; print(*sys.modules)"]
    loaded = subprocess.run(program, cwd=LIBRARY.parent, capture_output=True, text=True, check=True).stdout.split()
    assert "pipelines" in loaded and not (SERVER | {"anthropic", "mcp", "aiohttp", "genai_prices"}) & set(loaded)
