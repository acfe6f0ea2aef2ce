"""What the logs and the ledger say, as data. Nothing here prints or parses arguments."""
