"""Everything that gives a thread an input: Slack's events, clicks and sockets, alerts and schedules."""
