"""HTML in which every value is text, unless it was made here."""

import html
from collections.abc import Iterable, Mapping, Sequence


class Html(str):
    """Markup. Any other value is escaped when it is put into a tag."""


def tag(name: str, *content: object, **attributes: object) -> Html:
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{spelled}>" + ("" if name in ("img", "meta") else f"{joined(content)}</{name}>"))


def joined(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def table(header: Sequence[object], rows: Sequence[Sequence[object]], kind: str = "") -> Html:
    """A value may be a cell that `tag` has made. Columns of numbers are set to the right.

    On a narrow screen, each row of the `kind` cards becomes a block, in which each cell shows its column's name.
    """
    labels = [{"data_label": name} if "cards" in kind else {} for name in header]
    cells = [[_cell(value, label) for value, label in zip(row, labels, strict=True)] for row in rows]
    numeric = [any(row[at].startswith('<td class="number"') for row in cells) for at in range(len(header))]
    head = [tag("th", name, class_="number" if right else "text") for name, right in zip(header, numeric, strict=True)]
    return tag("div", tag("table", *(tag("tr", *row) for row in (head, *cells))), class_=f"wide {kind}".strip())


def _cell(value: object, label: Mapping[str, object]) -> Html:
    if isinstance(value, Html) and value.startswith("<td"):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return tag("td", "" if value is None else value, **label)
    return tag("td", number(value), class_="number", **label)


def number(value: float) -> str:
    whole, tiny = isinstance(value, int) or abs(value) >= 100, 0 < abs(value) < 0.001
    return format(value, ",.0f" if whole else ".2e" if tiny else ".4f")
