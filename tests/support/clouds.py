"""Stand-ins for Bedrock, Vertex and Foundry: the Claude stand-in, behind each cloud's addresses, keys and framing.

Every client gets dummy credentials and an address on loopback. Without them it would ask a metadata service.
"""

import base64
import json
import struct
import zlib
from dataclasses import dataclass
from functools import cache

import anthropic
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from bot.sandbox.claude import Request
from tests.support.claude_api import Api

CLOUDS = ["bedrock", "mantle", "vertex", "foundry"]
KEY_ID = "AKIADUMMYDUMMYDUMMY0"
SECRET = "dummy-secret-of-the-cloud"
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
_ROUTES = {
    "bedrock": "/model/{model}/invoke-with-response-stream",
    "mantle": "/anthropic/v1/messages",
    "vertex": "/v1/projects/shop/locations/{region}/publishers/anthropic/models/{model}:streamRawPredict",
    "foundry": "/anthropic/v1/messages",
}
_SERVER_TOOLS = {"bedrock": (), "mantle": (), "vertex": ("web_search_20250305",)}


def frame(payload, **headers):
    """One message of an AWS event stream."""
    head = b""
    for keyword, value in headers.items():
        name = ":" + keyword.replace("_", "-")
        head += bytes([len(name)]) + name.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def exception_frame(kind, message):
    return frame({"message": message}, message_type="exception", exception_type=kind, content_type="application/json")


@dataclass
class _Framed:
    """A response that sends each server-sent event as Bedrock does. Other bytes pass unchanged."""

    response: web.StreamResponse

    async def write(self, data):
        if data.startswith(b"event:"):
            payload = {"bytes": base64.b64encode(data.partition(b"data: ")[2].strip()).decode()}
            data = frame(payload, message_type="event", event_type="chunk", content_type="application/json")
        await self.response.write(data)


@cache
def private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return pem.decode()


class Cloud(Api):
    """It refuses what its cloud refuses. Each request's `body` has the model, even if that came in the address."""

    def __init__(self, name):
        super().__init__()
        self.name = name
        self.provider = "bedrock" if name == "mantle" else name
        self.refuses_credentials = False
        self.app.router.add_post(_ROUTES[name], self._invoke)
        self.app.router.add_post("/token", self._token)
        self.app.on_response_prepare.append(self._name_the_framing)

    def client(self, region="global", **options):
        """A client as a user of the library makes it."""
        aws = {"aws_access_key": KEY_ID, "aws_secret_key": SECRET, "aws_region": "us-east-1"}
        if self.name == "bedrock":
            return anthropic.AsyncAnthropicBedrock(base_url=self.url, **aws, **options)
        if self.name == "mantle":
            return anthropic.AsyncAnthropicBedrockMantle(base_url=f"{self.url}/anthropic", **aws, **options)
        if self.name == "vertex":
            options = {"access_token": SECRET} | options
            return anthropic.AsyncAnthropicVertex(
                base_url=f"{self.url}/v1", region=region, project_id="shop", **options
            )
        return anthropic.AsyncAnthropicFoundry(base_url=f"{self.url}/anthropic", api_key=SECRET, **options)

    def variables(self, home):
        """The variables that point a server here. `home` keeps the developer's own credentials out of reach."""
        aws = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
        if self.name == "bedrock":
            own = aws | {"ANTHROPIC_BEDROCK_BASE_URL": self.url}
        elif self.name == "mantle":
            own = aws | {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.url}/anthropic"}
        elif self.name == "vertex":
            own = {
                "GOOGLE_APPLICATION_CREDENTIALS": self._write_service_account(home),
                "CLOUD_ML_REGION": "global",
                "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
                "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            }
        else:
            own = {"ANTHROPIC_FOUNDRY_API_KEY": SECRET, "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic"}
        return own | NO_METADATA | {"HOME": str(home)}

    def _write_service_account(self, folder):
        account = {"type": "service_account", "project_id": "shop", "client_email": "bot@shop.test"}
        path = folder / "account.json"
        path.write_text(json.dumps(account | {"private_key": private_key(), "token_uri": f"{self.url}/token"}))
        return str(path)

    async def _token(self, _):
        return web.json_response({"access_token": SECRET, "expires_in": 3600})

    async def _invoke(self, http):
        given = http.headers.get("Authorization", "") + http.headers.get("api-key", "")
        if self.refuses_credentials or not (SECRET in given or f"Credential={KEY_ID}/" in given):
            return self._refusal(401 if self.name in ("vertex", "foundry") else 403, "Not valid.\ntoken:quoted")
        body = await http.json()
        if rule := next(self._broken_rules(http, body), None):
            self.violations.append(rule)
            return self._refusal(400, rule)
        if self.name == "bedrock":
            body["stream"] = True
        body.setdefault("model", http.match_info.get("model"))
        return await self.answer(http, Request(body))

    def _broken_rules(self, http, body):
        if "model" in http.match_info and ("model" in body or "anthropic_version" not in body):
            yield "the body must have anthropic_version, and no model"
        if self.name in _SERVER_TOOLS:
            for key in body.keys() & {"cache_control", "container"}:
                yield f"{key}: Extra inputs are not permitted"
            for tool in body.get("tools", []):
                if "input_schema" not in tool and tool["type"] not in _SERVER_TOOLS[self.name]:
                    yield f"{tool['type']} is not supported"

    def _refusal(self, status, message):
        bodies = {"bedrock": {"Message": message}, "vertex": [{"error": {"code": status, "message": message}}]}
        return web.json_response(bodies.get(self.name, {"error": {"message": message}}), status=status)

    async def _name_the_framing(self, _, response):
        if self.name == "bedrock" and response.headers.get("Content-Type") == "text/event-stream":
            response.headers["Content-Type"] = "application/vnd.amazon.eventstream"

    async def _stream(self, http, response, request, answer):
        await super()._stream(http, _Framed(response) if self.name == "bedrock" else response, request, answer)
