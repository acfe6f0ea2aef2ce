"""Writes a Word file as text. mammoth's own plain text would lose the rows of tables, line breaks and footnotes."""

import io
import re
from collections import Counter
from typing import Any

from mammoth import documents, docx

from bot.context.documents.document import Document

_ABOUT = (
    "is a Word file, given as text. Each row of a table is one line, with '|' between its cells. Text that is struck "
    "out is between '~~'. Tracked changes are shown as if accepted. Page headers and footers, images, charts and "
    "equations are left out. Automatic numbers are counted afresh for each list, so they may differ from Word's."
)
_HEADING_STYLE = re.compile(r"heading ([1-9])", re.IGNORECASE)
_SCRIPT_SIGNS = {"superscript": "^", "subscript": "_"}  # Without them, ten to the sixth would read as 106.


def read(name: str, content: bytes) -> Document:
    document = docx.read(io.BytesIO(content)).value
    return Document(_Writer(document).blocks(document.children), model_note=f"{name} {_ABOUT}")


class _Writer:
    """Turns the elements of one of mammoth's documents into text."""

    def __init__(self, document: Any) -> None:
        self._notes = document.notes
        self._comments = {comment.comment_id: comment for comment in document.comments}

    def blocks(self, elements: list[Any]) -> str:
        """Paragraphs and tables, each of which starts a line."""
        lines = []
        counts: Counter[int] = Counter()  # the items so far at each level of the current list
        for element in elements:
            if isinstance(element, documents.Table):
                lines.append(f"\n{self._table(element)}\n")
            elif isinstance(element, documents.Paragraph):
                lines.append(_prefix(element, counts) + self._inline(element))
            elif text := self._inline(element):
                lines.append(text)
        return "\n".join(lines).strip("\n")

    def _table(self, table: Any) -> str:
        rows = [row for row in table.children if isinstance(row, documents.TableRow)]
        # mammoth leaves out the cells that a merged cell covers, which would move the later ones to other columns.
        grid: list[dict[int, str]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in row.children:
                if not hasattr(cell, "colspan"):  # A bookmark can stand between cells.
                    continue
                while column in grid[number]:
                    column += 1
                columns = range(column, column + cell.colspan)
                for lower_row in grid[number + 1 : number + cell.rowspan]:
                    lower_row.update(dict.fromkeys(columns, "[merged with above]"))
                grid[number].update(dict.fromkeys(columns, "[merged with left]"))
                grid[number][column] = self._one_line(cell.children).replace("|", "\\|")
        return "\n".join("| " + " | ".join(cells[column] for column in sorted(cells)) + " |" for cells in grid)

    def _one_line(self, elements: list[Any]) -> str:
        return " <br> ".join(line.strip() for line in self.blocks(elements).splitlines() if line.strip())

    def _inline(self, element: Any) -> str:
        text = "".join(self._inline(child) for child in getattr(element, "children", []))
        match element:
            case documents.Text():
                return str(element.value)
            case documents.Tab():
                return "\t"
            case documents.Break():
                return "\n"
            case documents.Checkbox():
                return "[x]" if element.checked else "[ ]"
            case documents.Image():
                return f"[image: {element.alt_text}]" if element.alt_text else "[image]"
            case documents.Hyperlink() if element.href and text and element.href != text:
                return f"{text} ({element.href})"
            case documents.NoteReference():
                return f" [{element.note_type}: {self._one_line(self._notes.resolve(element).body)}]"
            case documents.CommentReference() if element.comment_id in self._comments:
                comment = self._comments[element.comment_id]
                return f" [comment by {comment.author_name or 'someone'}: {self._one_line(comment.body)}]"
            case documents.Run() if any(isinstance(child, documents.Text) for child in element.children):
                return _styled(element, text)
        return text


def _prefix(paragraph: Any, counts: Counter[int]) -> str:
    """The Markdown that starts a heading or an item of a list. This updates `counts`."""
    heading = _HEADING_STYLE.fullmatch(paragraph.style_name or "")
    if heading or paragraph.numbering is None:
        counts.clear()
        return "#" * int(heading[1]) + " " if heading else ""
    level = int(paragraph.numbering.level_index)
    for deeper in [other for other in counts if other > level]:
        del counts[deeper]
    indent = "  " * level
    if not paragraph.numbering.is_ordered:
        return f"{indent}- "
    counts[level] += 1
    return f"{indent}{counts[level]}. "


def _styled(run: Any, text: str) -> str:
    if not text.strip():
        return text
    text = _SCRIPT_SIGNS.get(run.vertical_alignment, "") + text
    return f"~~{text}~~" if run.is_strikethrough else text
