"""Workspaces: a folder and a jail for each thread, and a push of exactly the tree that was approved.

It is imported only if the config has a `[workspaces]` table.

A thread's files are a base commit and one patch, and the log says which. A folder on disk is only a cache of those:

1. Before a command, a folder that does not hold the logged tree is rebuilt.
2. The command runs in a jail.
3. Git, in a second jail, takes the patch out. The patch is stored, and then logged.

A push has two steps, with the card between them. The first runs `check` on a fresh folder, and logs a *proposal*: a
tree, its parent and their diff. The second commits that tree. It never looks at the folder, so nothing that happens
there while the card is open can reach the repository.

    jail.py        runs a program under bubblewrap
    disk.py        where things are kept, and when they are removed
    folders.py     all that is done to a folder, each time in a jail
    repository.py  the server's own git, which never has a working tree
    diffs.py       a diff as its approver reads it
    workspace.py   one `[workspaces]` table: its jail, its repository and the result of its setup
    service.py     all of a replica's workspaces, and the folders that it holds for threads
    threads.py     one thread's use of them, and its log
    tools.py       what the agents are given
    host.py        what a thread's host asks of all this
"""
