"""From Slack to the inbox: listeners, payload parsing and modals."""
