"""The commands of the CLI other than `serve` and `sandbox`."""
