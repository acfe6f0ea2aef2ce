"""The manual is run: its configs load, its Python works and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from bot.config.load import parse_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    for page in PAGES:
        found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        yield from (pytest.param(code, id=f"{page.stem}-{number}") for number, code in enumerate(found, 1))


@pytest.mark.parametrize("text", list(examples("toml")))
def test_each_config_loads(text, tmp_path):
    for folder in re.findall(r'^runbooks = "(.*?)"', text, re.MULTILINE):
        (tmp_path / folder).mkdir()
    starts_with_askers = "askers" in text.partition("\n[")[0] and not text.startswith("[")

    config = parse_config(text if starts_with_askers else f'askers = ["everyone"]\n{text}', tmp_path)

    assert config.entry in {*config.agents, *config.teams, *config.goalkeepers}


@pytest.mark.parametrize("code", list(examples("python")))
def test_each_python_example_runs_without_a_key(code, tmp_path):
    (tmp_path / "example.py").write_text(code, encoding="utf-8")

    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, env={}, capture_output=True, text=True, timeout=60
    )

    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))

    assert [target for target in targets if not (page.parent / target).exists()] == []
