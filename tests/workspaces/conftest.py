import pytest

from bot.config.schema import WorkspaceTable
from bot.workspaces.disk import Disk
from bot.workspaces.folders import Snapshot
from bot.workspaces.workspace import Workspace
from tests.support.repositories import FILES, Origin


class Bench:
    """A workspace and one folder of it, with no server."""

    def __init__(self, folder):
        self.root = folder
        self.disk = Disk(folder / "data/workspaces")

    async def open(self, files=FILES, **settings):
        self.origin = Origin(self.root, files)
        self.workspace = self.build(**settings)
        head = await self.workspace.repository.head(None)
        self.snapshot = Snapshot(head.commit, await self.workspace.repository.tree_of(head.commit), b"")
        self.folder = await self.workspace.build_folder(self.snapshot)
        return self

    def build(self, **settings):
        table = WorkspaceTable(repo="shop.git", **settings)
        return Workspace("shop", table, self.root, self.root / "data", self.disk)

    async def run(self, command, seconds=60):
        """What a model would be told. `snapshot` follows the folder."""
        data = self.folder.path / "data"
        data.mkdir(exist_ok=True)
        finished = await self.workspace.run_command(self.folder, command, data, seconds)
        self.snapshot = await self.folder.take_snapshot(self.snapshot.base, self.snapshot.tree) or self.snapshot
        return finished.output.decode() if finished.succeeded else self.workspace.report("It", finished, seconds)

    async def rebuild(self):
        self.folder = await self.workspace.build_folder(self.snapshot)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
