"""A local Slack and a scripted Claude, each speaking the real protocol, and a page that shows the workspace."""
