"""Slack's API and formats: the client, blocks, Markdown, and reading messages."""
