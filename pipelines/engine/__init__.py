"""The driver, and the fold that it works on."""
