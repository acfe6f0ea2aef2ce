"""Reading a workbook, from the start of its child process to its text."""

import asyncio
import io
import random
import time
from contextlib import suppress
from datetime import date, timedelta

import openpyxl
import psutil

from bot.context.documents import to_text
from tests.bench.rig import scenario, since


def _refunds(rows):
    choose = random.Random(1)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Refunds")
    for row in range(rows):
        customer = f"customer{choose.randrange(10**6)}@example.com"
        day = date(2026, 1, 1) + timedelta(days=row % 365)
        sheet.append([row, f"A{row:07}", customer, day, choose.randrange(10**5) / 100, "USD", 0.15, "Arrived damaged"])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _reader_memory():
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "bot.context.documents.child" in child.cmdline():
                return child.memory_info().rss / 1e6
    return 0


@scenario(10_000, "rows of 8 cells")
async def workbook(rig, size):
    content = _refunds(size)
    began = time.time()
    reading = asyncio.create_task(to_text("refunds.xlsx", content))
    peak = 0
    while not reading.done():
        peak = max(peak, _reader_memory())
        await asyncio.wait([reading], timeout=0.02)
    return {"xlsx to text, ms": since(began), "text, MB": len(reading.result().text) / 1e6, "child's peak, MB": peak}
