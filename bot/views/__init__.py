"""From state to the messages that should exist. Everything here is pure."""
