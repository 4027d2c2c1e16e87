"""Fits a section's table to the width of a terminal.

Figures are never broken across lines. Room is taken first from the headings, which wrap, and then
from the widest columns of words. If that is not enough, the last columns move to a second table.
"""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stardial.profiling._base.text import printable
from stardial.profiling._renderers.sections.layout import Section

_GAP = 2  # between two columns
_MIN_PROSE_WIDTH = 14


class FittedTable:
    """A section's table, which rich lays out for the width of the terminal.

    Every string is wrapped in `Text`. Otherwise rich would read "[red]" in a name as markup.
    """

    def __init__(self, section: Section) -> None:
        self._section = section
        self._header = [printable(heading) for heading in section.header]
        self._rows = [[printable(cell) for cell in row] for row in section.rows]
        self._columns = [n for n in range(len(self._header)) if n != section.paragraph]
        self._unwrapped = {
            n: max(map(cell_len, [*self._header[n].split(), *(row[n] for row in self._rows)]))
            for n in self._columns
        }
        """The width at which only a column's heading may wrap."""

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        if self._section.paragraph is not None:
            yield from self._paragraphs(self._section.paragraph)
            return
        for number, columns in enumerate(self._groups(options.max_width)):
            if number:
                yield Text()
            yield self._table(self._widths(columns, options.max_width))

    def _paragraphs(self, paragraph: int) -> Iterator[RenderableType]:
        for row in self._rows:
            first, *rest = (row[n] for n in self._columns if row[n])
            yield Text.assemble((first, "cyan"), "  ".join(["", *rest]))
            if row[paragraph]:
                yield Padding(Text(row[paragraph]), (0, 0, 0, 2))

    def _narrowest(self, column: int) -> int:
        if column in self._section.prose:
            return min(self._unwrapped[column], _MIN_PROSE_WIDTH)
        return self._unwrapped[column]

    def _groups(self, room: int) -> list[list[int]]:
        """Divide the columns among as few tables as fit. Each table repeats the first column."""
        first, *others = self._columns
        groups = [[first]]
        for column in others:
            needed = _total([self._narrowest(n) for n in (*groups[-1], column)])
            if len(groups[-1]) > 1 and needed > room:
                groups.append([first])
            groups[-1].append(column)
        return groups

    def _widths(self, columns: Sequence[int], room: int) -> dict[int, int]:
        widths = {n: max(self._unwrapped[n], cell_len(self._header[n])) for n in columns}
        if _total([*widths.values()]) > room:
            widths = {n: self._unwrapped[n] for n in columns}
        widths = {n: min(width, room) for n, width in widths.items()}
        for _ in range(_total([*widths.values()]) - room):
            can_shrink = [n for n in columns if widths[n] > self._narrowest(n)]
            widths[max(can_shrink or columns, key=widths.__getitem__)] -= 1
        return widths

    def _table(self, widths: dict[int, int]) -> Table:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for n, width in widths.items():
            table.add_column(
                Text(self._header[n]),
                justify="left" if n in self._section.prose else "right",
                overflow="fold",
                width=max(1, width),
            )
        for row in self._rows:
            cells = [self._cell(row[n], n, width) for n, width in widths.items()]
            cells[0].stylize("cyan")
            table.add_row(*cells)
        return table

    def _cell(self, text: str, column: int, width: int) -> Text:
        """Return a cell's text, with the middle of a name cut out if it is too long.

        The end is kept because it may hold a line number or a tile's size.
        """
        if column in self._section.names and len(text) > width > 3:
            tail = (width - 3) // 3 + 1
            text = f"{text[: width - 3 - tail]}...{text[len(text) - tail :]}"
        return Text(text)


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)
