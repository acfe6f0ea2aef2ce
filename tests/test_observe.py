"""Each test has a process of its own, because configuring the logs changes the whole process."""

import json
import subprocess
import sys

import pytest

START = """
import asyncio, logging, structlog, threading, warnings
from bot import observe
observe.configure()
content = "PRIVATE"
def fail(*_):
    raise ValueError(content)
"""


def logged(code):
    errors = subprocess.run([sys.executable, "-c", START + code], capture_output=True, text=True).stderr
    assert "PRIVATE" not in errors
    return [json.loads(line) for line in errors.splitlines()]


def test_a_logger_with_a_name_like_ours_keeps_only_its_place():
    names = ["botocore", "pipelines_extra", "bot", "bot.tools"]
    lines = logged(f"for name in {names}: logging.getLogger(name).warning(content)")
    assert [line["logger"] for line in lines] == names


@pytest.mark.parametrize(
    "code",
    [
        "warnings.warn(content)",
        "structlog.get_logger().info(content, value=content)",
        "threading.Thread(target=fail).start()",
        "type('Broken', (), {'__del__': fail})()",
        "loop = asyncio.new_event_loop(); loop.call_soon(fail, content); loop.run_until_complete(asyncio.sleep(0))",
        "logging.warning('%d', content); logging.warning(content)",
        "fail()",
    ],
)
def test_other_ways_to_standard_error_give_one_line_without_content(code):
    assert len(logged(code)) == 1


def test_our_own_lines_are_kept():
    code = """
from pipelines.tools import mcp
observe.logger.info("started", thread="T1")
mcp._Selection(None, ("git.*",)).update([])
"""
    first, second = logged(code)
    assert (first["event"], first["thread"], second["event"]) == ("started", "T1", "No MCP tool matches git.*")
