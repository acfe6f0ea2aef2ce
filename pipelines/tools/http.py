"""One HTTP request as a tool. It is sent at most once, and only to the configured origin."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from pipelines.tools.base import Capture, Json, OutcomeUnknownError, Output, Tool, ToolContext, ToolError, invalid
from pipelines.tools.endings import RESEND_ELSEWHERE, http_failure, reported_failure
from pipelines.tools.template import HOLE, Template, as_text, require_secrets, schema_of, values_of

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_WITHOUT_BODY = ("GET", "HEAD", "DELETE")
_MAX_REDIRECTS = 5
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_encode = partial(quote, safe="")


@dataclass(kw_only=True, eq=False)
class HttpTool(Tool):
    """Arguments that are in neither the URL nor the headers form the JSON body or, where there is none, the query."""

    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    args: Mapping[str, Json] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.method = self.method.upper()
        if self.method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {self.method!r}.")
        require_secrets([self.url, *self.headers.values()], self.secrets)
        self._read_url()
        self._headers = {name: Template(value, self.secrets) for name, value in self.headers.items()}
        for name, value in self._headers.items():
            if _CONTROL.search(name + value.shape.replace(HOLE, "")):
                raise ValueError(f"Header {name!r} holds a line break or another control character.")
            if value.names and name.lower() == "host":
                raise ValueError("A placeholder cannot choose the host. Remove it from the Host header.")
        templates = [self._path, self._query, *self._headers.values()]
        self._placed = {name for template in templates for name in template.names}
        self.schema = schema_of(templates, self.args)
        self._session: aiohttp.ClientSession | None = None

    def _read_url(self) -> None:
        path, _, query = self.url.partition("#")[0].partition("?")
        self._path = Template(path, self.secrets)
        self._query = Template(query, {name: _encode(value) for name, value in self.secrets.items()})
        _, origin, rest = re.split(r"^((?:[^/]*//)?[^/?]*)", self._path.shape)
        if HOLE in origin:
            raise ValueError(f'A placeholder cannot choose the scheme or host of {self.url!r}. Put it after a "/".')
        if any(HOLE in pair.partition("=")[0] for pair in self._query.shape.split("&")):
            raise ValueError(f'A placeholder cannot choose a query key of {self.url!r}. Put it after a "=".')
        try:
            parsed = URL(origin)
        except ValueError:  # its message could quote a secret
            parsed = URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ValueError(f"url must start with http:// or https:// and a host, which {self.url!r} does not.")
        # Configured text is encoded here, and the whole is sent as it stands: nothing decodes an argument again.
        tidy = partial(quote, safe=f"%/?:@!$&'()*+,;={HOLE}")
        self._path.shape = str(parsed) + tidy(rest)
        self._query.shape = tidy(self._query.shape)

    def check(self, arguments: Json) -> Json:
        arguments = super().check(arguments)
        self._refuse_escapes(values_of(arguments))
        if self.method in _WITHOUT_BODY:
            for name, value in arguments.items():
                if name not in self._placed and isinstance(value, list) and None in value:
                    raise invalid([name], "it goes in the URL's query, which cannot hold a null in a list")
        return arguments

    def _refuse_escapes(self, values: Mapping[str, str]) -> None:
        for name in self._path.names:
            # Slashes are encoded, but some servers decode them before they resolve dots.
            if not values[name] or {".", ".."} & set(re.split(r"[/\\]", values[name])):
                raise invalid([name], 'it is one part of a path, so it cannot be empty, "." or ".."')
        for header in self._headers.values():
            for name in header.names:
                if _CONTROL.search(values[name]):
                    raise invalid([name], "it goes in a header, so it cannot hold line breaks or control characters")
                if values[name] != values[name].strip(" \t"):  # a server would trim it
                    raise invalid([name], "it goes in a header, so it cannot start or end with a space")

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        values = values_of(arguments, context)
        self._refuse_escapes(values)
        headers = {name: value.fill(values) for name, value in self._headers.items()}
        unplaced = {name: value for name, value in arguments.items() if name not in self._placed}
        if self.method in _WITHOUT_BODY:
            return await self._request(self._fill_url(values, unplaced), headers, body=None)
        return await self._request(self._fill_url(values, {}), headers, body=unplaced or None)

    def _fill_url(self, values: Mapping[str, str], more_query: Json) -> URL:
        url = self._path.fill(values, _encode)
        for query in (self._query.fill(values, _encode), _as_query(more_query)):
            if query:
                separator = "&" if "?" in url else "?"
                url += separator + query
        return URL(url, encoded=True)

    async def _request(self, url: URL, headers: Mapping[str, str], body: Json | None) -> Output:
        """Send the request, and follow the redirects that are safe to follow."""
        client = self._client()
        requested: list[URL] = []
        may_have_acted = False
        try:
            while len(requested) <= _MAX_REDIRECTS:
                requested.append(url)
                request = client.request(self.method, url, headers=headers, json=body, allow_redirects=False)
                async with request as response:
                    target = _redirect_of(response)
                    if target is None or not self._may_follow(target, requested):
                        return await self._result(response, target)
                if response.status not in RESEND_ELSEWHERE:
                    may_have_acted = True
                url = target.with_user(url.user).with_password(url.password)
            raise ToolError(f"The server redirected more than {_MAX_REDIRECTS} times.")
        except ToolError as error:
            if may_have_acted:  # the failure of a later request says nothing about the first
                raise reported_failure(self.effect, str(error)) from None
            raise

    def _may_follow(self, target: URL, requested: list[URL]) -> bool:
        if self.method not in ("GET", "HEAD") or _origin(target) != _origin(requested[0]):
            return False
        is_repeat = any(target.path_qs == url.path_qs for url in requested)
        return self.effect == "read" or not is_repeat

    async def _result(self, response: aiohttp.ClientResponse, target: URL | None) -> Output:
        text = await _read(response)
        headline = f"HTTP {response.status} {response.reason or ''}".rstrip()
        if response.status < 300:
            return Output(text if text.strip() else headline)
        if target:  # without its query, which may be a credential
            text = f"The redirect to {target.with_query(None)} was not followed."
        report = f"{headline}\n{text}".rstrip()
        if response.status == 303 and self.method not in ("GET", "HEAD"):  # "done, and the result is over there"
            return Output(report)
        raise http_failure(self.effect, response.status, report)

    def _client(self) -> aiohttp.ClientSession:
        if self._session is None:
            if self.effect == "read":
                connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
            else:
                # A write gets a new connection: one that went stale while idle would leave its outcome unknown.
                connector = aiohttp.TCPConnector(limit=0, force_close=True)
            self._session = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, connect=30),
                middlewares=[_send_once],
            )
        return self._session

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    @property
    def variables(self) -> Mapping[str, str]:
        return self.secrets

    def source(self) -> object:
        return [self.method, self.url, dict(self.headers)]


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp resends a GET, PUT or DELETE when it sees its own errors, so they are translated before it can."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError as error:
        raise ToolError(f"The request was not sent. {error}") from None
    except aiohttp.ConnectionTimeoutError:
        raise ToolError(f"The request was not sent. Connecting to {request.url.host} timed out.") from None
    except (aiohttp.ClientError, OSError) as error:  # only its type, since the message may quote the URL
        raise OutcomeUnknownError(f"The request was sent, but no answer came ({type(error).__name__}).") from None


async def _read(response: aiohttp.ClientResponse) -> str:
    body = Capture()
    try:
        async for chunk in response.content.iter_any():
            body.add(chunk)
    except (aiohttp.ClientError, OSError) as error:  # the status has already told the outcome
        return f"{body.text()}\n[… the rest of the response was lost ({type(error).__name__}) …]"
    return body.text()


def _as_query(arguments: Json) -> str:
    pairs = []
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        pairs += [(name, as_text(item)) for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)


def _redirect_of(response: aiohttp.ClientResponse) -> URL | None:
    if response.status not in (301, 302, 303, 307, 308):
        return None
    try:
        return response.url.join(URL(response.headers["Location"]))
    except (KeyError, ValueError):
        return None


def _origin(url: URL) -> tuple[object, ...]:
    return url.scheme, url.host, url.port
