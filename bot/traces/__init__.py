"""Exports each run as one OpenTelemetry trace. It is imported only if an endpoint is set.

No span is kept open in memory. Once a run's ending is stored, its whole trace is made from the log, with the times that
the log gives. So it makes no difference how long the run was parked, or which replicas worked on it.
"""

import os
from typing import TYPE_CHECKING

from bot import observe
from bot.config.settings import Settings
from bot.errors import SetupError
from bot.storage.threads import ThreadStore

if TYPE_CHECKING:
    from bot.traces.exporter import TraceExporter


def start_exporter(settings: Settings, store: ThreadStore, claude_provider: str) -> "TraceExporter | None":
    """A fault is only logged, because a cluster often sets these variables for all of its programs."""
    try:
        _require_http(settings)
        from bot.traces.exporter import TraceExporter

        return TraceExporter(store, claude_provider)
    except ImportError:
        reason = "The `otel` extra is missing: install it, as in `uv tool install '.[otel]'`."
    except (SetupError, ValueError) as error:  # The SDK raises ValueError for a wrong value in one of its variables.
        reason = str(error)
    observe.logger.warning("an OTLP endpoint is set, but no traces are sent", reason=reason)
    return None


def _require_http(settings: Settings) -> None:
    endpoint = settings.otel_exporter_otlp_traces_endpoint or settings.otel_exporter_otlp_endpoint
    if not endpoint.startswith(("http://", "https://")):
        raise SetupError("The OTLP endpoint is not a URL: write it as in http://collector:4318.")
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol != "http/protobuf":
        raise SetupError(
            f'The OTLP protocol is "{protocol}", but traces are sent only as http/protobuf: set '
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to that, with the collector's HTTP endpoint, usually on port 4318."
        )
