import pytest

from bot.runtime import asides, gate


@pytest.fixture(autouse=True)
def no_polling_delay(monkeypatch):
    """A `Conversation` counts turns of the event loop, so whatever polls must do so on each turn."""
    monkeypatch.setattr(gate, "_POLL_ASIDES_EVERY", 0)
    monkeypatch.setattr(asides, "_POLL_EVERY", 0)
