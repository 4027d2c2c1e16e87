"""The building block of all text output: a title, some lines and a table."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_ROWS = 40


class Section(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    prose: Sequence[int] = (0,)
    """The columns that hold words, and are aligned to the left. The others hold figures."""
    code: int | None = None
    """The column that holds source code, if any. It is also listed in `prose`."""
    names: Sequence[int] = ()
    """The columns of `prose` that a narrow terminal shortens instead of wrapping them."""
    paragraph: int | None = None
    """A column of whole sentences. A terminal prints it under its row, and no headings."""


def table(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    prose: Sequence[int] = (0,),
    notes: Sequence[str] = (),
    names: Sequence[int] = (),
) -> list[Section]:
    """Return one section with at most `MAX_ROWS` rows, or no section if there are no rows."""
    more = len(rows) - MAX_ROWS
    lines = [f"The first {MAX_ROWS} rows are shown; --json has {more:,} more."] if more > 0 else []
    lines += dict.fromkeys(notes)
    return [Section(title, lines, header, rows[:MAX_ROWS], prose, names=names)] if rows else []


def with_source(section: Section, texts: Sequence[str | None]) -> Section:
    """Add a last column with each row's line of source, unless none of the rows has one."""
    texts, column = texts[: len(section.rows)], len(section.header)
    if not any(texts):
        return section
    return section._replace(
        header=(*section.header, "source"),
        rows=[(*row, text or "") for row, text in zip(section.rows, texts, strict=True)],
        prose=(*section.prose, column),
        names=(*section.names, column),
        code=column,
    )
