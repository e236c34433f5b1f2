"""HTML in which every value is text, unless it was made here."""

import html
from collections.abc import Iterable, Sequence


class Html(str):
    """Markup. Any other value is escaped when it is put into a tag."""


def tag(name: str, *content: object, **attributes: object) -> Html:
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(own))}"' for key, own in attributes.items()
    )
    return Html(f"<{name}{spelled}>" + ("" if name in ("img", "meta") else f"{joined(content)}</{name}>"))


def joined(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    def cell(value: object) -> Html:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return tag(
                "td",
                f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}",
                class_="number",
            )
        return (
            value if isinstance(value, Html) and value.startswith("<td") else tag("td", "" if value is None else value)
        )

    body = [tag("tr", *map(cell, row)) for row in rows]
    return tag("div", tag("table", tag("tr", *(tag("th", name) for name in header)), *body), class_="wide")
