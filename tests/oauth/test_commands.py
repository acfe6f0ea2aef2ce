"""`login`, `logout` and `doctor`, as an operator runs them."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from bot.config.load import parse_config
from bot.errors import SetupError
from bot.storage import keys
from pipelines.tools.mcp import McpServer
from tests.support.commands import touchline
from tests.support.oauth_server import KEY, Tracker, log_in, sign_in_to, visit
from tests.support.processes import free_port
from tests.support.waiting import PATIENCE

CONFIG = """
askers = ["everyone"]
agents.ops.tools = ["tracker.*"]
[mcp.tracker]
"""


@pytest.fixture
def env(redis_url):
    return {"REDIS_URL": redis_url, "TOUCHLINE_SECRET_KEY": KEY}


def configure(folder, url, more=""):
    (folder / "touchline.toml").write_text(f'{CONFIG}url = "{url}"\nauth = "oauth"\n{more}')


@asynccontextmanager
async def logging_in(folder, env):
    """Gives the running command, and the address that it has printed."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    command = [sys.executable, "-m", "bot", "login", "tracker", "--no-open"]
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=env, **pipes)
    try:
        async with asyncio.timeout(6 * PATIENCE):
            while not (line := await process.stdout.readline()).startswith(b"http"):
                assert line, await process.stderr.read()
            yield process, line.decode().strip()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def paste(process, *lines):
    output, errors = await process.communicate("".join(f"{line}\n" for line in lines).encode())
    return (output + errors).decode()


async def doctor_says(folder, env, *flags, code=1):
    """Slack and Claude have no credentials here, which are faults of their own unless it is offline."""
    result = await touchline(folder, "doctor", *flags, env=env, code=code)
    return "\n".join(" ".join(line.split()) for line in result.stdout.splitlines() if "mcp.tracker" in line)


async def test_a_browser_on_this_machine_signs_in_before_serve_has_ever_run(tmp_path, tracker):
    configure(tmp_path, tracker.url)
    env = {"TOUCHLINE_SECRET_KEY": KEY}
    assert "Nobody has signed in to it. Run `touchline login tracker`." in await doctor_says(tmp_path, env)
    assert not (tmp_path / ".touchline").exists()

    async with logging_in(tmp_path, env) as (process, address), httpx2.AsyncClient(trust_env=False) as browser:
        redirect = await visit(address)
        assert (await browser.get(f"{redirect}-of-another-sign-in")).status_code == 404
        assert "close this tab" in (await browser.get(redirect)).text
        assert await process.wait() == 0  # although its input is still open
        assert await process.stderr.read() == b""

    assert await doctor_says(tmp_path, env) == "ok mcp.tracker connects, with 2 tools"


async def test_a_pasted_address_signs_in_and_a_wrong_one_may_be_mended(tmp_path, tracker, env):
    configure(tmp_path, tracker.url, 'scopes = ["read"]')

    async with logging_in(tmp_path, env) as (process, address):
        redirect = await visit(address)
        output = await paste(process, "nonsense", address, f" {redirect.removeprefix('http://')} ")

    assert process.returncode == 0
    assert output.count("That is not the address") == 2
    assert "Signed in to tracker." in output
    assert [token.scopes for token in tracker.provider.access.values()] == [["read"]]
    assert [token for token in tracker.provider.issued if token in output] == []


async def test_a_denied_login_keeps_the_earlier_one(tmp_path, tracker, env, database):
    configure(tmp_path, tracker.url)
    await log_in(tracker, database)
    tracker.provider.denies = True

    async with logging_in(tmp_path, env) as (process, address):
        assert "Access to tracker was denied" in await paste(process, await visit(address))

    assert process.returncode == 2
    assert await doctor_says(tmp_path, env) == "ok mcp.tracker connects, with 2 tools"


async def test_a_registered_client_signs_in_and_its_secret_may_change(tmp_path, env, database):
    redirect_uri = f"http://127.0.0.1:{free_port()}/done"
    async with Tracker(registers_clients=False) as tracker:
        configure(tmp_path, tracker.url)
        refusal = await touchline(tmp_path, "login", "tracker", "--no-open", env=env, code=2)
        assert f"Create one at {tracker.origin}, with the redirect address http://127.0.0.1:8765/" in refusal.stderr

        tracker.provider.add_client("bot", "first-secret", redirect_uri)
        client = f'client_id = "bot"\nclient_secret = "${{SECRET}}"\nredirect_uri = "{redirect_uri}"'
        configure(tmp_path, tracker.url, client)
        async with logging_in(tmp_path, env | {"SECRET": "first-secret"}) as (process, address):
            assert parse_qs(urlsplit(address).query)["redirect_uri"] == [redirect_uri]
            assert "Signed in" in await paste(process, await visit(address))

        tracker.provider.add_client("bot", "second-secret", redirect_uri)
        tracker.provider.expire_access()
        sign_in = sign_in_to(tracker, database, client_id="bot", client_secret="second-secret")
        async with McpServer(name="tracker", url=tracker.url, auth=sign_in) as server:
            assert (server.error, tracker.provider.refreshes) == (None, 1)

        tracker.provider.expire_access()
        assert "Check client_id and client_secret" in await doctor_says(tmp_path, env | {"SECRET": "first-secret"})


async def test_a_changed_key_is_named_and_a_new_login_cures_it(tmp_path, tracker, env, database):
    configure(tmp_path, tracker.url)
    await log_in(tracker, database)
    env["TOUCHLINE_SECRET_KEY"] = KEY[::-1]
    assert "another TOUCHLINE_SECRET_KEY. Restore that key, or run" in await doctor_says(tmp_path, env)

    async with logging_in(tmp_path, env) as (process, address):
        await paste(process, await visit(address))

    assert await doctor_says(tmp_path, env) == "ok mcp.tracker connects, with 2 tools"


async def test_doctor_names_a_lapse(tmp_path, tracker, env, database):
    configure(tmp_path, tracker.url)
    await log_in(tracker, database)
    tracker.provider.revoke_all()

    expected = "FAULT mcp.tracker Its sign-in has lapsed. Run `touchline login tracker`."
    assert await doctor_says(tmp_path, env) == expected


async def test_doctor_offline_needs_neither_the_key_nor_the_secret(tmp_path, tracker):
    configure(tmp_path, tracker.url, 'client_id = "bot"\nclient_secret = "${SECRET}"')
    assert "note mcp.tracker It uses ${SECRET}" in await doctor_says(tmp_path, {}, "--offline", code=0)

    report = await doctor_says(tmp_path, {"SECRET": "set"}, "--offline", code=0)
    assert "its sign-in and the names of its tools are not checked" in report


async def test_logout_revokes_and_deletes(tmp_path, tracker, env, database):
    configure(tmp_path, tracker.url)
    await log_in(tracker, database)

    assert (await touchline(tmp_path, "logout", "tracker", env=env)).stdout == "Signed out of tracker.\n"
    assert (tracker.provider.refresh, await database.call("GET", keys.sign_in("tracker"))) == ({}, None)


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("tracker", "", "TOUCHLINE_SECRET_KEY is not set"),
        ("tracker", "short", "TOUCHLINE_SECRET_KEY has fewer than 32 characters"),
        ("traker", KEY, 'did you mean "tracker"?'),
    ],
)
async def test_login_refuses_a_wrong_set_up(tmp_path, tracker, name, key, message):
    configure(tmp_path, tracker.url)

    result = await touchline(tmp_path, "login", name, "--no-open", env={"TOUCHLINE_SECRET_KEY": key}, code=2)

    assert message in result.stderr


async def test_a_url_without_tls_is_refused(tmp_path):
    configure(tmp_path, "http://tracker.invalid/mcp")

    assert "its url must start with https://" in await doctor_says(tmp_path, {}, "--offline")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('command = ["tracker"]\nauth = "oauth"', "auth needs a url"),
        ('url = "https://a.invalid"\nscopes = ["read"]', "scopes has no effect without auth"),
        ('url = "https://a.invalid"\nauth = "oauth"\nheaders.authorization = "x"', "an Authorization header"),
        ('url = "https://a.invalid"\nauth = "oauth"\nclient_secret = "x"', "needs a client_id"),
        ('url = "https://a.invalid"\nauth = "oauth"\nscopes = ["read write"]', "one scope in each string"),
        ('url = "https://a.invalid"\nauth = "oauth"\nredirect_uri = "http://a.invalid/"', "redirect_uri must"),
        ('url = "https://a.invalid"\nauth = "oauth"\nredirect_uri = "http://localhost:99999/"', "redirect_uri must"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tmp_path, table, message):
    with pytest.raises(SetupError, match=message):
        parse_config(CONFIG + table, tmp_path)


async def test_nothing_of_it_is_imported_unless_it_is_configured(tmp_path):
    (tmp_path / "touchline.toml").write_text(f'{CONFIG}url = "https://a.invalid"')

    result = await touchline(tmp_path, "doctor", "--offline", python=["-X", "importtime"])

    assert "pipelines.tools.mcp" in result.stderr
    assert "oauth" not in result.stderr
