"""What notebooks show. All text is escaped."""

import html
from collections.abc import Iterable, Sequence


def table(caption: str, rows: Iterable[Sequence[str]], headings: Sequence[str] = ()) -> str:
    """A table of texts."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    head = f"<caption>{html.escape(caption)}</caption>" + line("th", headings) * bool(headings)
    body = "".join(line("td", row) for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{head}{body}</table>'


def bar(share: float, text: str) -> str:
    """A progress bar, with `text` after it."""
    return f'<progress value="{min(share, 1):.3f}"></progress> <code>{html.escape(text)}</code>'
