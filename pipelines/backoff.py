"""How long to wait before trying again."""


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Seconds to wait after this many failures in a row: `first`, then twice as long each time, up to `longest`."""
    doublings = min(failures - 1, 30)  # a float would overflow in a long outage
    return min(first * (1 << doublings), longest)
