"""People, messages and files, made fit for a model."""
