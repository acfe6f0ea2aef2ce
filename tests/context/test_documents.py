"""Workbooks, Word files and text files, as text.

Most tests call the child's reader in this process, which is quicker. LibreOffice saved the `refunds` fixtures.
"""

import asyncio
import csv
import io
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.context.documents import child, document, process, to_text
from bot.context.errors import UnreadableError
from tests.support.waiting import eventually

WORKBOOKS = Path(__file__).parents[1] / "fixtures" / "workbooks"
ROWS = "customer;total\nZoë Peña;£41\n"


def workbook(cells, merged=()):
    book = openpyxl.Workbook()
    for name, value in cells.items():
        book.active[name] = value
    for span in merged:
        book.active.merge_cells(span)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def archive(parts):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as output:
        for name, part in parts.items():
            output.writestr(name, part)
    return content.getvalue()


def changed(content, part, old, new):
    source = zipfile.ZipFile(io.BytesIO(content))
    parts = {name: source.read(name) for name in source.namelist()}
    assert old in parts[part]
    return archive(parts | {part: parts[part].replace(old, new)})


def office_file(main_part):
    relationships = (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"><Relationship Id="1" '
        'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument" Target="main.xml"/>'
        "</Relationships>"
    )
    return archive({"_rels/.rels": relationships, "main.xml": main_part})


def word_file(body):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return office_file(f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>')


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def lines(content):
    return child.read("book", content).text.splitlines()[1:]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
async def test_unicode_text_is_read_without_a_note(encoding, line_end):
    read = await to_text("rows.xlsx", ROWS.replace("\n", line_end).encode(encoding))
    assert read == document.Document(ROWS)


async def test_everyone_is_told_when_windows_1252_is_assumed():
    read = await to_text("rows.csv", ROWS.encode("cp1252"))
    assert read.text == ROWS
    assert "It is not UTF-8, so it was read as Windows-1252" in read.thread_note
    assert "Windows-1252" in read.model_note


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf"])
async def test_an_empty_file_is_empty_text(content):
    assert await to_text("empty.txt", content) == document.Document("")


async def test_the_limit_on_text_counts_bytes_of_utf_8(monkeypatch):
    monkeypatch.setattr(document, "MAX_TEXT_BYTES", 10)
    assert (await to_text("a", "ééééé".encode("cp1252"))).text == "ééééé"
    with pytest.raises(UnreadableError, match="MB as text"):
        await to_text("a", "éééééé".encode("cp1252"))
    with pytest.raises(UnreadableError, match="MB as text"):
        child.read("a", workbook({"A1": "long enough"}))


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_each_format_gives_the_same_values_and_marks(suffix):
    read = child.read("refunds", (WORKBOOKS / f"refunds.{suffix}").read_bytes())
    assert read.text.startswith(
        "# Sheet: Refunds [hidden columns: D]\n"
        "Team,Order,Amount,Cost\n"
        "North,00417,12.5,1\n"
        "[merged with A2],A8,7,2\n"
        "South,A9,100,3,[hidden row]\n"
        "Total,,119.5\n"
        "#DIV/0!,,#N/A\n"
        "2026-03-04,2026-03-04 09:30:15,09:30:00\n"
    )
    assert read.text.endswith("\n\n# Sheet: Old [hidden sheet]\n\n\n,,Zoë\n")
    assert "15% is 0.15" in read.model_note
    assert read.thread_note == "It has hidden sheets, rows and columns, which were read too."


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1250, "1250"),
        (4111111111111111, "4111111111111111"),
        (1e21, "1e+21"),
        (True, "TRUE"),
        (date(2026, 3, 4), "2026-03-04"),
        (datetime(2026, 3, 4, 9, 30, 0, 250_000), "2026-03-04 09:30:00.25"),
        (time(0, 10), "00:10:00"),
        (timedelta(hours=36, minutes=5), "36:05:00"),
        (timedelta(hours=-2.5), "-2:30:00"),
    ],
)
def test_a_cell_gives_its_stored_value(value, text):
    assert lines(workbook({"A1": value})) == [text]


def test_an_integer_too_long_for_a_float_keeps_its_digits():
    content = changed(workbook({"A1": 7}), "xl/worksheets/sheet1.xml", b"<v>7</v>", b"<v>1234567890123456789</v>")
    assert lines(content) == ["1234567890123456789"]


@pytest.mark.parametrize("stored", [b"<v />", b"", b"<v>0</v>"])
def test_a_formula_that_was_never_calculated_is_marked(stored):
    content = workbook({"A1": 2, "C2": "=A1*2"})
    # openpyxl writes an empty element in one of two ways, depending on whether lxml is installed.
    empty = b"<v></v>" if openpyxl.LXML else b"<v />"
    read = child.read("book", changed(content, "xl/worksheets/sheet1.xml", empty, stored))
    assert read.text.splitlines()[1:] == ["2", ",,[formula with no stored value: =A1*2]"]
    assert "formulas whose results were not saved" in read.thread_note


def test_a_formula_that_was_never_calculated_is_marked_in_xls_and_ods():
    assert lines((WORKBOOKS / "uncalculated.xls").read_bytes()) == ["1,[formula with no stored value]"]
    result = b' office:value-type="float" office:value="119.5" calcext:value-type="float"><text:p>119.5</text:p>'
    content = changed((WORKBOOKS / "refunds.ods").read_bytes(), "content.xml", result, b">")
    assert "Total,,[formula with no stored value: =SUM([.C2:.C4])]" in lines(content)


def test_cells_keep_their_places_and_a_long_gap_is_one_line():
    content = workbook({"C2": "title", "C3": 1, "D3": 2, "E50000": "stray"}, merged=["C2:D2"])
    assert lines(content) == ["", ",,title,[merged with C2]", ",,1,2", "[rows 4 to 49999 are empty]", ",,,,stray"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.tuples(st.integers(0, 9), st.integers(0, 30)),
        st.integers(-(10**15), 10**15) | st.text('aé0,"\n', min_size=1).map(lambda text: f"<{text}>"),
    )
)
def test_parsing_the_csv_gives_back_every_cell_in_its_place(cells):
    named = {f"{openpyxl.utils.get_column_letter(column + 1)}{row + 1}": cells[row, column] for row, column in cells}
    _, _, text = child.read("book", workbook(named)).text.partition("\n")
    rows = csv.reader(io.StringIO(text))
    found = {(row, column): value for row, values in enumerate(rows) for column, value in enumerate(values) if value}
    assert found == {position: str(value) for position, value in cells.items()}


def test_a_word_table_keeps_its_rows_and_columns():
    def row(*cells):
        inner = "".join(f"<w:tc><w:tcPr>{properties}</w:tcPr>{body}</w:tc>" for properties, body in cells)
        return f"<w:tr>{inner}</w:tr>"

    rows = [
        row(('<w:gridSpan w:val="2"/>', paragraph("Order")), ("", paragraph("Sum"))),
        row(('<w:vMerge w:val="restart"/>', paragraph("North")), ("", paragraph("a|b")), ("", "<w:p/>")),
        row(("<w:vMerge/>", "<w:p/>"), ("", paragraph("one") + paragraph("two")), ("", paragraph("7"))),
    ]
    assert child.read("plan", word_file(f"{paragraph('Above')}<w:tbl>{''.join(rows)}</w:tbl>")).text.splitlines() == [
        "Above",
        "",
        "| Order | [merged with left] | Sum |",
        "| North | a\\|b |  |",
        "| [merged with above] | one <br> two | 7 |",
    ]


def test_word_formatting_that_changes_the_meaning_is_kept():
    body = (
        "<w:p><w:r><w:rPr><w:strike/></w:rPr><w:t>5</w:t></w:r><w:del><w:r><w:delText>9</w:delText></w:r></w:del>"
        '<w:r><w:br/><w:t>10</w:t></w:r><w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>6</w:t></w:r></w:p>'
    )
    assert child.read("plan", word_file(body)).text == "~~5~~\n10^6"


async def test_the_content_decides_the_kind_and_not_the_name():
    assert (await to_text("notes.txt", workbook({"A1": "Zoë"}))).text == "# Sheet: Sheet\nZoë\n"
    letter = await to_text("two\nlines.xlsx", word_file(paragraph("Dear Zoë")))
    assert letter.text == "Dear Zoë"
    assert letter.model_note.startswith("two\nlines.xlsx is a Word file")


REFUSALS = {
    "it is not text, an image": lambda: b"\x7fELF\0\0\0",
    "it is not text in UTF-8, UTF-16 or Windows-1252": lambda: "こんにちは、世界。".encode("shift_jis"),
    "it is protected by a password": lambda: (WORKBOOKS / "password.xlsx").read_bytes(),
    "it is damaged": lambda: workbook({"A1": 1})[:-100],
    "it is a zip archive, but not": lambda: archive({"app.log": "text"}),
    "such as slides": lambda: office_file("<presentation/>"),
    "it is too large once unpacked, at 6 MB": lambda: word_file(paragraph("a" * 6_000_000)),
    "if XFD1048576 is a stray cell": lambda: workbook({"A1": 1, "XFD1048576": 2}),
}


@pytest.mark.parametrize("cause", REFUSALS)
async def test_a_file_that_cannot_be_read_is_refused_with_the_cause(cause):
    with pytest.raises(UnreadableError, match=cause):
        await to_text("file", REFUSALS[cause]())


def test_a_password_is_recognised_in_xls_and_ods():
    interface_record, password_record = b"\xe1\x00\x02\x00\xb0\x04", b"\x2f\x00\x02\x00\x00\x00"
    locked_xls = (WORKBOOKS / "refunds.xls").read_bytes().replace(interface_record, password_record)
    locked_ods = archive({"META-INF/manifest.xml": "<manifest:encryption-data/>"})
    for content in (locked_xls, locked_ods):
        with pytest.raises(UnreadableError, match="password"):
            child.read("file", content)


@pytest.mark.skipif(not psutil.LINUX, reason="macOS does not enforce the limit")
async def test_a_file_that_needs_too_much_memory_is_refused(monkeypatch):
    monkeypatch.setattr(process, "MAX_MEMORY_BYTES", 150_000_000)
    with pytest.raises(UnreadableError, match="too large to read in 150 MB of memory"):
        await to_text("file", workbook({"A1": 1, "J1000000": 2}))


def readers():
    children = psutil.Process().children()
    return [one for one in children if "bot.context.documents.child" in (one.as_dict(["cmdline"])["cmdline"] or [])]


async def test_a_reader_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setattr(process, "MAX_SECONDS", 0)
    with pytest.raises(UnreadableError, match="too slow to read"):
        await to_text("file", workbook({"A1": 1}))
    assert not readers()


async def test_few_files_are_read_at_once_and_cancelling_ends_their_readers():
    slow = workbook({"A1": 1, "J1000000": 2})
    tasks = [asyncio.create_task(to_text("file", slow)) for _ in range(5)]
    await eventually(lambda: len(readers()) >= process.MAX_CHILDREN)
    assert len(readers()) == process.MAX_CHILDREN
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)
    assert not readers()
