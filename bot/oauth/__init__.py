"""Sign-ins to MCP servers that have `auth = "oauth"`. Nothing here is imported unless a server has that.

`touchline login` stores the first tokens. From then on the MCP SDK reads them from Redis before each request, and
refreshes them under a lock that it keeps in the same value, so only one replica spends a refresh token.

| File          | Job                                                               |
|---------------|-------------------------------------------------------------------|
| `store.py`    | One server's tokens in Redis, encrypted                           |
| `sign_in.py`  | Puts the token on each request, and says why when there is none   |
| `redirect.py` | Receives the address to which the browser is sent after a sign-in |
| `reminder.py` | Tells a thread that a sign-in is needed                           |
"""
