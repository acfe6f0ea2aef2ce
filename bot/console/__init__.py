"""`touchline console`: read-only pages about runs, calls and spend. `serve` does no work for them.

Lists and charts come from an index, which is a SQLite file that `indexer.py` keeps in step with the logs. The index
holds no text. Whatever words a page shows are folded from the logs of the threads on that page, so a message that has
been deleted, or a thread that has been forgotten, can never be shown from a copy.
"""
