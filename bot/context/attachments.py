"""Downloads the files of a message, within the limits of one request to the model."""

from bot.context import files
from bot.slack.client import Slack
from bot.slack.errors import DownloadError, SlackError
from bot.thread.parse import parse_file
from pipelines.tools.base import Json

MAX_FILES = 10  # for one message and all that is fetched with it, newest first
MAX_TOTAL_BYTES = 12_000_000  # likewise, once read: a request may hold 32 MB
_NO_ACCESS = "Slack sent a sign-in page in its place; check that the app has the files:read scope"


class Attachments:
    """Reads files until the limits are used up. Make one for each input."""

    def __init__(self, slack: Slack) -> None:
        self._slack = slack
        self._files_left = MAX_FILES
        self._bytes_left = MAX_TOTAL_BYTES

    async def read(self, file: Json) -> list[Json]:
        """The file as content blocks. An `UnreadableError` says why not, in words for the person who shared it."""
        if self._files_left <= 0:
            raise files.UnreadableError(f"only the newest {MAX_FILES} files are read")
        self._files_left -= 1
        try:
            content = await self._download(file)
        except DownloadError as error:
            raise files.UnreadableError(str(error)) from None
        except SlackError as error:
            raise files.UnreadableError(f"Slack answered {error}") from None
        name = file.get("name") or "file"
        mimetype = file.get("mimetype") or ""
        if files.is_sign_in_page(name, mimetype, file.get("size"), content):
            raise files.UnreadableError(_NO_ACCESS)
        blocks = await files.read_in_turn(name, mimetype, content)
        size = sum(len(block.get("text") or block["source"]["data"]) for block in blocks)
        if size > self._bytes_left:
            raise files.UnreadableError("the files shared with it already fill a request")
        self._bytes_left -= size
        return blocks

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
