"""What `preview`, `check` and `stats` return: the data of the commands' `--json`, which also draws itself."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any

from recipe_rs._native import printable

Table = Sequence[Sequence[str]]

BOX = "white-space:pre-wrap;overflow-wrap:anywhere;max-height:22rem;overflow-y:auto;margin:.2rem 0 .6rem"


def escaped(text: str) -> str:
    # A notebook would take what stands between dollar signs for mathematics.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in table)
    return printable("\n".join(line.rstrip() for line in lines))


def as_html(table: Table) -> str:
    cells = ("".join(f'<td style="text-align:left">{escaped(cell)}</td>' for cell in row) for row in table)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / max(whole, 1):.1%})"


class Preview(list[dict[str, Any]]):
    """A dict for each record that was tried: its `file`, `line`, `verdict`, `reason` and `rows`."""

    def _blocks(self) -> list[tuple[str, list[dict[str, Any]]]]:
        """Each with its heading, and its pieces of text."""
        blocks = []
        for record in self:
            place = f"{record['file']}:{record['line']}"
            if not record["rows"]:
                heading = f"{place} is {record['verdict']}: {record['reason']}  {record['message']}"
                blocks.append((heading.rstrip(), [{"text": record["excerpt"]}]))
            for column in (column for row in record["rows"] for column in row["columns"]):
                counts = (
                    f": {column['tokens']:,} tokens, {column['trained_tokens']:,} trained" if column["tokens"] else ""
                )
                blocks.append((f"{place}, {column['name']}{counts}", column["pieces"] or [{"text": column["text"]}]))
        return blocks

    def __repr__(self) -> str:
        shown = []
        for heading, pieces in self._blocks():
            text = "".join(f"⟦{piece['text']}⟧" if piece.get("trained") else piece["text"] for piece in pieces)
            shown.append(f"{heading}\n{text.replace('⟧⟦', '')}")
        return printable("\n\n".join(shown)) or "No record to show"

    def _repr_html_(self) -> str:
        shown = []
        for heading, pieces in self._blocks():
            spans = []
            for piece in pieces:
                style = "background:#2ea04350;" * piece.get("trained", 0) + "font-weight:700" * piece.get("control", 0)
                spans.append(f'<span style="{style}">{escaped(piece["text"])}</span>')
            shown.append(f'<small>{escaped(heading)}</small><pre style="{BOX}">{"".join(spans)}</pre>')
        return "".join(shown) or "No record to show"


class Check(dict[str, Any]):
    """Of the records that were tried: `records`, `tokens`, `trained_tokens`, `columns`, and the `unread` keys."""

    def _table(self) -> Table:
        records = self["records"]
        return [
            ("tried", f"{records['read']:,} records, of which {records['kept']:,} are kept"),
            *((reason, f"{count:,}") for reason, count in records["lost"].items()),
            ("tokens", f"{self['tokens']:,}, with {share(self['trained_tokens'], self['tokens'])} trained"),
            ("columns", ", ".join(self["columns"])),
            *([("not read", ", ".join(self["unread"]))] if self["unread"] else []),
        ]

    def __repr__(self) -> str:
        return as_text(self._table())

    def _repr_html_(self) -> str:
        return as_html(self._table())


class Stats(list[dict[str, Any]]):
    """A dict for each input: its `name`, its `records`, and its `lengths` with their `percentiles` and `losses`."""

    def _tables(self) -> list[Table]:
        tables: list[Table] = []
        for each in self:
            records, lengths = each["records"], each["lengths"]
            tables.append([(each["name"], f"{records['read']:,} records read, {records['kept']:,} kept")])
            if not lengths:
                continue
            percentiles = [(f"p{percent}", f"{length:,}") for percent, length in lengths["percentiles"]]
            tables.append(list(zip(("", "tokens"), *percentiles, strict=True)))
            losses = [("max_length", "longer records", "trained tokens lost to drop", "lost to truncate")]
            for limit, loss in lengths["losses"]:
                lost = [
                    share(loss[f"trained_tokens_if_{how}"], lengths["trained_tokens"]) for how in ("dropped", "cut")
                ]
                losses.append((f"{limit:,}", share(loss["records"], lengths["records"]), lost[0], lost[1]))
            tables.append(losses)
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self._tables()))
