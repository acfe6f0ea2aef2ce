"""One thread's use of a workspace. This is the only part that reads and adds to the thread's log."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.context.data import MissingDataError, ThreadData
from bot.storage.data import DataStore
from bot.storage.journal import Journal
from bot.thread import events as t
from bot.thread.folds.checkouts import Checkouts
from bot.thread.inputs import ThreadId
from bot.workspaces.folders import Folder, Snapshot
from bot.workspaces.repository import Draft
from bot.workspaces.service import Slot, Workspaces
from bot.workspaces.workspace import Workspace, describe_diff
from pipelines.engine.records import Call
from pipelines.events import Event
from pipelines.tools.base import ToolContext, ToolError, digest

_REBUILT = "[The folder was rebuilt from the stored changes. Ignored files that earlier commands made are gone.]"
_OUTPUT_LOST = "The command ran, and its changes are kept. Its output was lost, because the server stopped."
_MAX_NAME_BYTES = 250


@dataclass(frozen=True, kw_only=True)
class ThreadParts:
    """What a worker lends to the workspaces of its thread."""

    workspaces: Workspaces
    thread: ThreadId
    checkouts: Checkouts
    journal: Journal
    patches: DataStore
    data: ThreadData
    log: Callable[[Event], None]


@dataclass(frozen=True, kw_only=True)
class WorkspaceContext(ToolContext):
    """The context of a call to a workspace's tool."""

    parts: ThreadParts
    call: Call

    def open(self, workspace: str) -> "ThreadWorkspace":
        return ThreadWorkspace(self.parts, self.parts.workspaces.by_name[workspace], self.call)


class ThreadWorkspace:
    """Carries out one call on the thread's files."""

    def __init__(self, parts: ThreadParts, workspace: Workspace, call: Call) -> None:
        self._parts = parts
        self._workspace = workspace
        self._call = call
        self._turn = partial(parts.workspaces.turn, parts.thread, workspace.name)
        self._branch = f"touchline/{workspace.name}-{parts.thread.channel}-{parts.thread.ts}"

    # Commands

    async def run_command(self, command: str, seconds: float) -> str:
        """The command's output. If it did not succeed, that is raised as a `ToolError`."""
        if self._call in self._parts.checkouts.changed_by:  # running it again would make its changes twice
            return _OUTPUT_LOST
        async with self._turn() as slot:
            notes = [_REBUILT] if self._checkout and not self._holds_logged_files(slot) else []
            folder, checkout = await self._folder(slot)
            data = await self._copy_data(folder.path / "data")
            folder.tree = ""  # so that the folder is dropped if the command is stopped or undone
            finished = await self._workspace.run_command(folder, command, data, seconds)
            if finished.succeeded:
                report = finished.output.decode(errors="replace").rstrip() or "The command succeeded, with no output."
            else:
                report = self._workspace.report("The command", finished, seconds)
            try:
                snapshot = await folder.take_snapshot(checkout.base, checkout.tree)
            except ToolError as error:
                raise ToolError(f"The command's changes were undone, because {error}\n\n{report}") from None
            if snapshot:
                await self._log_change(snapshot, checkout.branch)
            folder.tree = snapshot.tree if snapshot else checkout.tree
        text = "\n".join([*notes, report])
        if not finished.succeeded:
            raise ToolError(text)
        return text

    async def read_file(self, path: str) -> bytes:
        async with self._turn() as slot:
            folder, _ = await self._folder(slot)
            return await folder.read(path)

    async def check(self) -> str:
        async with self._turn():
            checkout = self._checkout or await self._first_checkout()
            snapshot = await self._load(checkout)
        return await self._workspace.check(snapshot)

    # Pushes

    async def propose(self) -> t.ChangesProposed:
        """Check the files as they are now, and return the event that binds the call to them."""
        async with self._turn():
            checkout = self._checkout
            if not checkout:
                raise ToolError("There is nothing to push: no file has been changed.")
            snapshot = await self._load(checkout)
        async with self._workspace.repository.draft(snapshot.base) as draft:
            parent = await self._parent(draft, snapshot.base)
            await draft.apply(snapshot.base, snapshot.patch, snapshot.tree)
            against = "this thread's last push" if parent != snapshot.base else checkout.branch
            if await draft.tree_of(parent) == snapshot.tree:
                raise ToolError(f"There is nothing to push: the files are the same as in {against}.")
            diff = await describe_diff(draft, parent, snapshot.tree, self._parts.data.secrets.mask)
        if self._workspace.table.check:
            await self._workspace.check(snapshot)
            checked = f"The check passed on this tree ({snapshot.tree[:10]})."
        else:
            checked = f"Nothing has checked this tree ({snapshot.tree[:10]}), since the workspace has no check."

        target = f"To {self._branch} of {self._workspace.address}, on top of {against} ({parent[:10]})."
        heading = self._parts.data.secrets.mask(f"{target}\n{checked}")
        summary = f"{heading}\n{diff.summary}"
        return t.ChangesProposed(
            reply_id=self._call.reply.id,
            call_id=self._call.id,
            checkout=self._store(snapshot, checkout.branch),  # the folder's own patch may be gone by the approval
            parent=parent,
            repository=digest(self._workspace.address),
            preview=t.Preview(tool="git", summary=summary, text=diff.text, digest=snapshot.tree),
        )

    async def push(self, message: str) -> str:
        """Commit and push the call's proposal. Only the first attempt that gets through adds a commit."""
        proposal = self._parts.checkouts.proposals.get(self._call)
        if not proposal or proposal.repository != digest(self._workspace.address):
            raise ToolError("The workspace's repository has been changed since this call was made. Call it again.")
        snapshot = await self._load(proposal.checkout)
        async with self._workspace.repository.draft(snapshot.base) as draft:
            await draft.apply(snapshot.base, snapshot.patch, snapshot.tree)
            head = await self._parent(draft, snapshot.base)
            if head == proposal.parent:
                commit = await draft.commit(snapshot.tree, [head], message, proposal.at)
                await draft.push(commit, self._branch)
            elif head != snapshot.base and await draft.tree_of(head) == snapshot.tree:
                commit = head  # an earlier attempt got through
            else:
                raise ToolError(f"{self._branch} has changed since this diff was made. Call it again for a new diff.")
        report = (
            f"Pushed the commit {commit} to the branch {self._branch} of {self._workspace.address}. "
            f"That branch began from {proposal.checkout.branch}."
        )
        if self._checkout and self._checkout.tree != snapshot.tree:
            report += " The folder has changed since this call was made, and those later changes were not pushed."
        return report

    async def _parent(self, draft: Draft, base: str) -> str:
        """The thread's last push, or else the base. The remote is asked, since a push's result may have been lost."""
        head = await draft.head_of(self._branch)
        if head in (None, base):
            return base
        assert head
        await draft.fetch(head)
        if await draft.tree_of(head) not in self._parts.checkouts.proposed_trees:
            raise ToolError(
                f"Someone else has pushed to {self._branch}, and a push from here would undo their work. "
                "Go on in a new thread, or have them move their commits to another branch."
            )
        return head

    # The log, and the folder that follows it

    @property
    def _checkout(self) -> t.Checkout | None:
        return self._parts.checkouts.latest.get(self._workspace.name)

    def _holds_logged_files(self, slot: Slot) -> bool:
        folder = slot.folder
        return bool(folder and self._checkout and folder.tree == self._checkout.tree and folder.is_on_disk)

    async def _folder(self, slot: Slot) -> tuple[Folder, t.Checkout]:
        checkout = self._checkout or await self._first_checkout()
        if not (slot.folder and self._holds_logged_files(slot)):
            self._parts.workspaces.drop(slot)
            slot.folder = await self._workspace.build_folder(await self._load(checkout))
        if not self._checkout:  # the thread keeps to this base only once its setup has worked
            self._parts.log(t.WorkspaceChanged(workspace=self._workspace.name, checkout=checkout))
        return slot.folder, checkout

    async def _first_checkout(self) -> t.Checkout:
        repository = self._workspace.repository
        head = await repository.head(self._workspace.table.branch)
        return t.Checkout(branch=head.branch, base=head.commit, tree=await repository.tree_of(head.commit))

    async def _load(self, checkout: t.Checkout) -> Snapshot:
        if not checkout.patch:
            return Snapshot(checkout.base, checkout.tree, b"")
        await self._parts.journal.flush()  # the patch may still be on its way to Redis
        patch = await self._parts.patches.get(checkout.patch)
        if patch is None:
            raise ToolError("Redis has lost this thread's changes. Go on in a new thread.")
        return Snapshot(checkout.base, checkout.tree, patch)

    def _store(self, snapshot: Snapshot, branch: str) -> t.Checkout:
        """The patch is stored before any event that is logged from now on."""
        checkout = t.Checkout(branch=branch, base=snapshot.base, tree=snapshot.tree)
        if snapshot.patch:
            checkout.patch = t.Patch(id=secrets.token_hex(8), size=len(snapshot.patch))
            self._parts.journal.write_first(partial(self._parts.patches.put, checkout.patch, snapshot.patch))
        return checkout

    async def _log_change(self, snapshot: Snapshot, branch: str) -> None:
        parts = self._parts
        if unneeded := list(parts.checkouts.unneeded_patches):
            await parts.journal.flush()  # a patch may go only once the stored log does not need it either
            for patch in unneeded:
                parts.journal.write_first(partial(parts.patches.delete, patch))
        checkout = self._store(snapshot, branch)
        call = self._call
        parts.log(
            t.WorkspaceChanged(
                reply_id=call.reply.id, call_id=call.id, workspace=self._workspace.name, checkout=checkout
            )
        )

    async def _copy_data(self, folder: Path) -> Path:
        """Make the folder hold the thread's data. Commands can only read it, so it holds nothing of theirs."""
        folder.mkdir(exist_ok=True)
        wanted = {_file_name(item): item for item in self._parts.data.fold.kept.values()}
        for path in folder.iterdir():
            item = wanted.get(path.name)
            if item and path.stat().st_size == item.size:
                del wanted[path.name]
            else:
                path.unlink()
        for name, item in wanted.items():
            try:
                content = await self._parts.data.read(item)
            except MissingDataError:  # `read_data` tells the model why
                continue
            await asyncio.to_thread((folder / name).write_bytes, content)
        return folder


def _file_name(item: t.DataKept) -> str:
    name = f"{item.id}-{item.name}".replace("/", "_").replace("\0", "_")
    return name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
