"""From views to Slack: pacing, retries and streaming."""
