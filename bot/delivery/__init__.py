"""Makes Slack show what a thread's state says that it should.

The fold keeps an outbox of entries that are owed, and a list of the posts whose look has changed. The jobs in this
package work those off, and log what they did, which takes it off the list. So a new worker goes on where the last one
stopped.

Slack has no way to make a post exactly once, so a post takes three steps:

1. `PostStarted` is logged and stored. From now on the post is *unconfirmed*.
2. The message is sent, with labels in its metadata that name its entries.
3. `PostEnded` is logged, with the message's ts.

If Slack's answer is lost, or the worker dies, the post stays unconfirmed. Its sender then looks for the labels in Slack
before it posts anything else.

There are three *lanes*, each with one sender that posts one message at a time, so that none can hold up another:

    thread    cards, reports, verdicts, answers and files, in order     thread_sender.py
    copies    copies of cards, and direct messages                      copy_sender.py
    progress  the task list and the count of alerts, on spare quota     progress_sender.py

`redraw.py` updates posts, `stream.py` shows an answer as it is written, and `status.py` shows that the bot is working.
"""
