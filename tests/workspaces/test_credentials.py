"""A repository's password reaches its server, and nothing else."""

from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.workspaces.repository import Git, GitError
from tests.support.repositories import GitServer, Origin

PASSWORD = "sesame $(1) @/:%s\\n"


@pytest.fixture
async def server(tmp_path):
    server = GitServer(Origin(tmp_path), PASSWORD)
    await server.start()
    yield server
    await server.close()


async def head_at(url, folder):
    folder.mkdir()
    git = Git(folder, url)
    await git.create()
    return await git.head_of("main")


async def test_the_password_is_in_no_program_s_arguments_and_is_not_saved(server, tmp_path, monkeypatch):
    trace = tmp_path / "trace"
    (tmp_path / ".gitconfig").write_text(f"[credential]\nhelper = store\n[trace2]\nnormalTarget = {trace}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert await head_at(server.address(quote(PASSWORD, safe="")), tmp_path / "clone")
    assert f"remote-http origin {server.url}/shop.git" in trace.read_text()
    assert "sesame" not in trace.read_text()
    assert not (tmp_path / ".git-credentials").exists()


async def test_the_password_does_not_follow_a_redirect_to_another_server(server, tmp_path):
    async def redirect(request):
        raise web.HTTPFound(f"{server.url}{request.path_qs}")

    app = web.Application()
    app.router.add_get("/{rest:.*}", redirect)
    async with TestServer(app) as first:
        url = f"http://bot:{quote(PASSWORD, safe='')}@{first.host}:{first.port}/shop.git"
        with pytest.raises(GitError, match="could not read Username"):
            await head_at(url, tmp_path / "clone")
