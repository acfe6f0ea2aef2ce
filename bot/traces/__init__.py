"""Exports each run as one OpenTelemetry trace. It is imported only if an endpoint is set.

No span is kept open in memory. Once a run's ending is stored, its whole trace is made from the log, with the times that
the log gives. So it makes no difference how long the run was parked, or which replicas worked on it.
"""

import os
from importlib.util import find_spec

from bot.config.settings import Settings
from bot.errors import SetupError


def require_exporter(settings: Settings) -> None:
    """Raise unless traces can be sent as the environment asks."""
    if not find_spec("opentelemetry.sdk") or not find_spec("opentelemetry.exporter"):
        raise SetupError(
            "An OTLP endpoint is set, but the packages that export traces are missing: install the "
            "`otel` extra, as in `uv tool install '.[otel]'`, or set OTEL_SDK_DISABLED=true."
        )
    endpoint = settings.otel_exporter_otlp_traces_endpoint or settings.otel_exporter_otlp_endpoint
    if not endpoint.startswith(("http://", "https://")):
        raise SetupError("The OTLP endpoint is not a URL: write it as in http://collector:4318.")
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol != "http/protobuf":
        raise SetupError(
            f'The OTLP protocol is "{protocol}", but traces are sent only as http/protobuf: set '
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to that, with the collector's HTTP endpoint, usually on port 4318."
        )
