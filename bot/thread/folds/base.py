"""How a fold says which events it handles."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from pipelines.events import Event

_Handler = TypeVar("_Handler", bound=Callable[[Any, Any], None])


def handles(*event_types: type[Event]) -> Callable[[_Handler], _Handler]:
    """Have a method of a `Fold` called with each event of these types."""

    def mark(method: _Handler) -> _Handler:
        vars(method)["event_types"] = event_types
        return method

    return mark


class Fold:
    """One part of a thread's state. It is given each event after the library's state has taken it."""

    _handlers: ClassVar[dict[type[Event], Callable[[Any, Event], None]]]

    def __init_subclass__(cls) -> None:
        methods = vars(cls).values()
        cls._handlers = {kind: method for method in methods for kind in getattr(method, "event_types", ())}

    def apply(self, event: Event) -> None:
        if handler := self._handlers.get(type(event)):
            handler(self, event)
