"""The two stories that the sandbox plays when it is given no config: an incident, and a batch of refunds."""
