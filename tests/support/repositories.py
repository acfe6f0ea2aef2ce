"""Real git repositories for workspaces, on disk or behind a password on loopback."""

import asyncio
import base64
import os
import subprocess

from aiohttp import web

from bot.web.local import LocalServer
from tests.support.claude import call

FILES = {"price.txt": "9\n", "check.sh": "grep -qx 10 price.txt || { echo The price is wrong; exit 1; }\n"}
_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": "/dev/null",
    **{f"GIT_{role}_{key}": "someone" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")},
}


def bash(command):
    return call("bash", command=command)


def push(title="Mend the price", description="It was nine."):
    return call("push_changes", title=title, description=description)


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, env=_ENV, check=True, capture_output=True, text=True).stdout


class Origin:
    """A bare repository, with a checkout from which a test can push to it."""

    def __init__(self, folder, files=FILES):
        self.path = folder / "shop.git"
        self.checkout = folder / "checkout"
        git(folder, "init", "-q", "--bare", "--template=", "-b", "main", self.path)
        git(folder, "init", "-q", "--template=", "-b", "main", self.checkout)
        self.commit(files)

    def commit(self, files, branch="main"):
        for name, content in files.items():
            path = self.checkout / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        git(self.checkout, "add", "-A")
        git(self.checkout, "commit", "-qm", "Some work")
        git(self.checkout, "push", "-q", self.path, f"HEAD:refs/heads/{branch}")

    def git(self, *words):
        return git(self.path, *words)

    def hook(self, name, script):
        path = self.path / "hooks" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    @property
    def branches(self):
        """Those that Touchline has pushed."""
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads/touchline").split()

    def pushed(self, path):
        [branch] = self.branches
        return self.git("show", f"{branch}:{path}")

    def subjects(self):
        [branch] = self.branches
        return self.git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()


class GitServer(LocalServer):
    """Serves an origin through `git http-backend`, to whoever has the password."""

    def __init__(self, origin, password):
        super().__init__()
        self.origin = origin
        self.allows_pushes = True
        self._authorization = "Basic " + base64.b64encode(f"bot:{password}".encode()).decode()
        self.app.router.add_route("*", "/shop.git/{rest:.*}", self._serve)

    def address(self, password):
        return self.url.replace("://", f"://bot:{password}@") + "/shop.git"

    async def _serve(self, request):
        if request.headers.get("Authorization") != self._authorization:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        if "receive-pack" in str(request.url) and not self.allows_pushes:
            return web.Response(status=403)
        env = _ENV | {
            "GIT_PROJECT_ROOT": str(self.origin.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        options = {"input": await request.read(), "env": env, "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, ["git", "http-backend"], **options)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return web.Response(body=body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))
