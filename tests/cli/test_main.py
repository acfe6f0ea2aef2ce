import json
import subprocess
import sys


def touchline(folder, *arguments, python=()):
    command = [sys.executable, *python, "-m", "bot", *arguments]
    return subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_help_loads_no_command(tmp_path):
    result = touchline(tmp_path, "--help", python=["-X", "importtime"])
    assert "sandbox" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"pydantic", "aiohttp", "anthropic", "redis", "pipelines"}


def test_a_mistake_is_one_line_and_exit_code_two(tmp_path):
    (tmp_path / "team.toml").write_text("asker = []")
    result = touchline(tmp_path, "manifest", "--config", "team.toml")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("team.toml: ")
    assert result.stderr.endswith('did you mean "askers"?\n')
    assert result.stderr.count("\n") == 1


def test_the_manifest_is_plain_json(tmp_path):
    assert json.loads(touchline(tmp_path, "manifest").stdout)["settings"]["socket_mode_enabled"]
