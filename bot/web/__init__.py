"""What the sandbox and the console share: a server for this machine alone, its protections, and the base styles."""
