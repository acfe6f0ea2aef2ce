import re

import pytest

from bot.cli.check_tools import ToolCheck
from bot.cli.check_workspaces import check_workspaces
from bot.cli.permissions import report
from bot.config.load import parse_config
from bot.errors import SetupError
from tests.support.repositories import GitServer, Origin

CODER = 'askers = ["everyone"]\n[agents.coder]\nworkspace = "shop"\n'
PUSHER = CODER + 'tools = ["push_changes"]\n'
KEEPER = CODER + '[agents.judge]\n[goalkeepers.g]\nworker = "coder"\nvalidator = "judge"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CODER + "[workspaces.shops]", 'did you mean "shops"'),
        (CODER.partition("\n")[2] + "[workspaces.shop]", "must say who may ask"),
        (PUSHER + "[workspaces.shop]", "has no repo"),
        (CODER + '[workspaces.shop]\nbranch = "main"', "no effect without a repo"),
        (CODER + '[workspaces.shop]\nenv = { A = "${TOKEN}" }', "no secret may enter the jail"),
        (CODER + '[workspaces.shop]\nsetup = "make"', "should be a list"),
        (CODER + '[workspaces.shop]\n[mcp.shop]\nurl = "https://example.com"', "share one namespace"),
        (CODER + '[workspaces.shop]\n[tools.bash]\ncommand = ["bash"]', "comes with workspaces"),
        (CODER + "[workspaces.shop]\n[tools.push_changes]\nrecheck = false", "remove recheck"),
        (CODER + '[workspaces.shop]\n[tools.t]\ncommand = ["true"]\npreview = "bash"', "cannot be a preview"),
        ('entry = "coder"\n' + CODER + '[workspaces.shop]\n[agents.other]\ntools = ["bash"]', "needs a workspace"),
        (KEEPER + 'check = "shop.check"\n[workspaces.shop]', "has no check"),
        (KEEPER + 'check = "shop.test"\n[workspaces.shop]', 'write "shop.check"'),
        (KEEPER + 'check = "bash"\n[workspaces.shop]', "cannot be a check"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    with pytest.raises(SetupError, match=re.escape(message)):
        parse_config(text, tmp_path)


async def test_without_workspaces_their_tools_names_are_free(tmp_path):
    text = 'askers = ["everyone"]\n[agents.a]\ntools = ["bash"]\n[tools.bash]\ncommand = ["true"]'
    check = ToolCheck(parse_config(text, tmp_path), tmp_path, offline=True)
    await check.run()
    assert check.tools["bash"].command == ["true"]


async def test_the_permissions_show_the_jail_even_before_the_token_is_set(tmp_path):
    config = parse_config(PUSHER + '[workspaces.shop]\nrepo = "https://${NEVER_SET}@example.com/a.git"', tmp_path)
    check = ToolCheck(config, tmp_path, offline=False)
    assert [(each.level, each.subject) for each in await check.run()] == [("FAULT", "workspaces.shop")]
    text = "\n".join(report(config, check.tools))
    assert "push_changes (write): needs the requester's approval" in text
    assert "bash (read): runs without approval" in text
    assert "in the jail of shop" in text


async def test_doctor_tries_the_jail_the_programs_and_the_credentials_and_changes_nothing(tmp_path, monkeypatch):
    server = GitServer(Origin(tmp_path), "right-password")
    await server.start()

    async def faults(password, settings=""):
        monkeypatch.setenv("TOKEN", password)
        config = parse_config(
            PUSHER + f'[workspaces.shop]\nrepo = "{server.address("${TOKEN}")}"\n{settings}', tmp_path
        )
        findings = await check_workspaces(config, tmp_path, offline=False)
        assert password not in str(findings)
        assert "bounded volume" in findings[-1].text
        return " ".join(finding.text for finding in findings if finding.level == "FAULT")

    try:
        assert await faults("right-password", 'check = ["sh", "check.sh"]') == ""
        assert "Authentication failed" in await faults("wrong-password")
        found = await faults("right-password", 'branch = "mian"\nsetup = ["no-such-program"]')
        assert 'no branch "mian"' in found
        assert "no program no-such-program" in found
        server.allows_pushes = False
        assert "would refuse a push" in await faults("right-password")
    finally:
        await server.close()
    assert not server.origin.branches
    assert not (tmp_path / ".touchline").exists()
