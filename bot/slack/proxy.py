"""Which proxy leads to each of Slack's addresses. The SDK covers neither files nor `NO_PROXY`."""

import urllib.request

from slack_sdk.proxy_env_variable_loader import load_http_proxy_from_env
from yarl import URL


def proxy_for(url: str | URL) -> str | None:
    """`HTTPS_PROXY`, or else `HTTP_PROXY`, unless `NO_PROXY` names the host."""
    address = URL(url)
    is_exempt = urllib.request.proxy_bypass_environment(f"{address.host}:{address.port}")  # type: ignore[attr-defined]
    return None if is_exempt else load_http_proxy_from_env()
