"""The manual is run: its configs load, its Python works and its links lead somewhere."""

import re
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest

from bot.cases.schema import Cases
from bot.config.load import parse_config, parse_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def examples(language):
    for page in PAGES:
        found = code_blocks(page, language)
        if page == TUTORIAL and language == "toml":  # Each of its steps adds to the end of one config.
            *additions, cases = found
            found = [*accumulate(additions), cases]
        yield from (pytest.param(code, id=f"{page.stem}-{number}") for number, code in enumerate(found, 1))


@pytest.mark.parametrize("text", list(examples("toml")))
def test_each_config_and_each_file_of_cases_loads(text, tmp_path):
    if text.startswith(("[[calls]]", "[[runs]]")):
        assert parse_table(Cases, text) != Cases()
        return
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


def test_the_tutorials_cases_pass(tmp_path):
    *additions, cases = code_blocks(TUTORIAL, "toml")
    (tmp_path / "touchline.toml").write_text("".join(additions), encoding="utf-8")
    (tmp_path / "touchline.test.toml").write_text(cases, encoding="utf-8")

    done = subprocess.run(
        [sys.executable, "-m", "bot", "test"], cwd=tmp_path, env={}, capture_output=True, text=True, timeout=60
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 passed, 0 failed" in done.stdout


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield page.parent / path if path else page, anchor


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def named_paths(page):
    """Each file or folder that is named in code font, with the folder that heads its table, if one does."""
    folder = ""
    for line in prose(page).splitlines():
        if heading := re.match(r"\| In `(.+?/)` \|", line):
            folder = heading[1]
        elif not line.startswith("|"):
            folder = ""
        for path in re.findall(r"`([\w./]+(?:\.py|/))`", line):
            yield "" if path == folder else folder, path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_to_a_file(page):
    assert [file for file, _ in links(page) if not file.exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_anchor_leads_to_a_heading(page):
    assert [f"{file.name}#{anchor}" for file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


def test_each_path_in_the_architecture_exists():
    def exists(folder, path):
        # Outside a table, the text may name a folder of the server or of the tests by its last part.
        is_short = not folder and re.fullmatch(r"\w+/", path)
        return any((ROOT / base / path).exists() for base in (["", "bot", "tests"] if is_short else [folder]))

    paths = list(named_paths(ROOT / "docs/architecture.md"))

    assert {("bot/", "app.py"), ("", "pipelines/events.py")} <= set(paths)
    assert [folder + path for folder, path in paths if not exists(folder, path)] == []
