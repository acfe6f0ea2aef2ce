"""What the logs say, as data for the command line."""
