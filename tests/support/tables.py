"""Prints a benchmark's figures."""


def print_table(rows: list[list[str]]) -> None:
    """As Markdown. The first row has the headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()
