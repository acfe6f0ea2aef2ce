"""A web app's request, as a process: it approves the refund that a stored conversation waits for.

Its argument is a folder, which holds `app.db` and the `ledger` of refunds. Once it has opened the conversation it
says so, and waits for a line of input. The refund then waits for another before it returns.
"""

import asyncio
import sys
from pathlib import Path

from pipelines import Agent, ConfirmResult, InputError, ToolContext, UserConfirmResultEvent
from pipelines.store import SqliteStore
from pipelines.testing import ScriptedModel, call


def billing(folder, inside_write=lambda: None):
    def refund(order: str, context: ToolContext) -> str:
        with (folder / "ledger").open("a") as ledger:
            print(order, context.user, file=ledger)
        inside_write()
        return "Refunded."

    def turn(request):
        return call("refund", order="A7") if len(request.messages) == 1 else "Done."

    return Agent("billing", tools=[refund], model=ScriptedModel(turn))


def wait_for_test(place):
    print(place, flush=True)
    sys.stdin.readline()


async def approve(folder):
    chat = await billing(folder, lambda: wait_for_test("inside")).opened(SqliteStore(folder / "app.db"), "A7")
    (request,) = chat.waiting
    yes = ConfirmResult(confirmed=True, tool_call=request.tool_calls[0])
    wait_for_test("opened")
    try:
        async for _ in chat.reply_stream(UserConfirmResultEvent(reply_id=request.reply_id, confirm_results=[yes])):
            pass
    except InputError:
        print("too late")


def main():
    asyncio.run(approve(Path(sys.argv[1])))
