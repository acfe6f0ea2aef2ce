"""Downloads the files of a message and keeps them as data, within the limits of one request to the model."""

import asyncio
from contextlib import suppress

from bot.context import files, media
from bot.context.data import ThreadData, ThreadFullError, ends_of, how_to_read, is_too_long
from bot.context.documents import Document
from bot.context.errors import UnreadableError
from bot.slack.blocks import literal
from bot.slack.client import Slack
from bot.slack.errors import DownloadError, SlackError
from bot.slack.text import escape
from bot.thread.folds.data import reference
from bot.thread.parse import parse_file
from pipelines.engine import history
from pipelines.tools.base import File, Json

MAX_FILES = 10  # for one message and all that is fetched with it, newest first
MAX_MEDIA_BYTES = 12_000_000  # likewise, of the images and PDFs that are shown at once: a request may hold 32 MB
_NO_ACCESS = "Slack sent a sign-in page in its place; check that the app has the files:read scope"


class Attachments:
    """Reads files until the limits are used up. Make one for each input."""

    def __init__(self, slack: Slack, data: ThreadData) -> None:
        self._slack = slack
        self._data = data
        self._files_left = MAX_FILES
        self._media_bytes_left = MAX_MEDIA_BYTES
        self.notices: list[str] = []  # for the thread, in mrkdwn

    async def read(self, file: Json, ts: str) -> list[Json]:
        """The content blocks that tell a model of a file in the message `ts`, whether or not it can be read."""
        try:
            content = await self._fetch(file)
        except UnreadableError as error:
            return self._unreadable(_name(file), error)
        name = _name(file)
        try:
            reading = await files.read(name, file.get("mimetype") or "", content)
        except UnreadableError as error:
            return await self._keep_unreadable(File(name=name, content=content), ts, error)
        if isinstance(reading, Document):
            return await self._keep_text(name, reading, ts)
        return self._keep_media(File(name=name, content=content), reading, ts)

    async def _keep_text(self, name: str, document: Document, ts: str) -> list[Json]:
        if document.thread_note:
            self.notices.append(f"{literal(name)}: {escape(document.thread_note)}")
        if not document.text or document.text.isspace():
            return [history.text(f"File {name} is empty. {document.model_note}".strip())]
        text = await asyncio.to_thread(self._data.secrets.mask, document.text)
        content = text.encode(errors="replace")
        note = self._data.secrets.mask(document.model_note)
        try:
            item = self._data.keep(name, content, is_text=True, note=note, ts=ts)
            heading = f"File {name} ({item.id})."
            fate = how_to_read(item)
        except ThreadFullError as error:
            heading = f"File {name}."
            fate = f"The rest could not be kept: {error}."
            if is_too_long(content):
                self.notices.append(f"I could read only the start and the end of {literal(name)}: {error}.")
        heading = f"{heading} {note}".strip()
        body = ends_of(content, fate) if is_too_long(content) else content.decode()
        return [history.text(f"{heading}\n{body}")]

    def _keep_media(self, file: File, block: Json, ts: str) -> list[Json]:
        try:
            item = self._data.keep(file.name, file.content, is_text=False, ts=ts)
        except ThreadFullError as error:
            return self._unreadable(file.name, error)
        media.remember(item, block)
        heading = f"File {file.name} ({item.id})."
        if media.size_of(block) > self._media_bytes_left:
            return [history.text(f"{heading} It did not fit beside the other files. Look at it with read_data.")]
        self._media_bytes_left -= media.size_of(block)
        return [history.text(heading), reference(item, block["type"])]

    async def _keep_unreadable(self, file: File, ts: str, error: UnreadableError) -> list[Json]:
        """No model can read it, but a command in a workspace may be able to, as with a zip file."""
        masked = await asyncio.to_thread(self._data.secrets.mask_file, file)
        blocks = self._unreadable(file.name, error)
        with suppress(ThreadFullError):
            item = self._data.keep(file.name, masked.content, is_text=False, ts=ts)
            blocks.append(history.text(f"[It is kept as it came, as {item.id}.]"))
        return blocks

    def _unreadable(self, name: str, error: Exception) -> list[Json]:
        self.notices.append(f"I could not read {literal(name)}: {escape(str(error))}.")
        return [history.text(f"[The file {name} could not be read: {error}]")]

    async def _fetch(self, file: Json) -> bytes:
        if self._files_left <= 0:
            raise UnreadableError(f"only the newest {MAX_FILES} files are read")
        self._files_left -= 1
        try:
            content = await self._download(file)
        except DownloadError as error:
            raise UnreadableError(str(error)) from None
        except SlackError as error:
            raise UnreadableError(f"Slack answered {error}") from None
        if files.is_sign_in_page(_name(file), file.get("mimetype") or "", file.get("size"), content):
            raise UnreadableError(_NO_ACCESS)
        return content

    async def _download(self, file: Json) -> bytes:
        if not file.get("url_private"):  # as in a shared channel, where an event gives only the file's id
            answer = await self._slack.call_with_retry("files.info", 10, file=file["id"])
            file.update(parse_file(answer["file"]))
        if (file.get("size") or 0) > files.MAX_BYTES:
            raise DownloadError(f"it is over {files.MAX_BYTES // 1_000_000} MB")
        url = file.get("url_private_download") or file.get("url_private") or ""
        try:
            return await self._slack.download(url, files.MAX_BYTES)
        except ValueError:  # an app that shares a file kept elsewhere may give any address
            raise DownloadError("its address is not valid") from None


def _name(file: Json) -> str:
    return str(file.get("name") or file["id"])
