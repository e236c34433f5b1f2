"""Lists of rows, each whole and with its place in the user's file."""

import base64
import io
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageOps

from zoo_core.inference.cases import Source
from zoo_core.report.markup import Html, joined, table, tag

Case = Mapping[str, Any]
Lookup = Callable[[Collection[int]], Mapping[int, Source]]
SHOWN, MOST_LISTED = 12, 100
_PICTURE = 96
_FOR, _AGAINST, _MOST_OPAQUE = (0, 114, 178), (213, 94, 0), 170
_LEGEND = "In the second picture, blue regions speak for the prediction, and orange ones against it."


class Listing:
    def __init__(self, cases: Sequence[Case], lookup: Lookup | None) -> None:
        """`cases` are all that will be listed."""
        self._sources = lookup([case["position"] for case in cases]) if lookup and cases else {}

    def place(self, case: Case) -> str:
        return self._source(case).place

    def content(self, case: Case) -> Html:
        """All the columns of its row, or its input if the data has no columns."""
        cells = self._source(case).cells
        named = [tag("div", tag("dt", name), tag("dd", _spelled(cell))) for name, cell in cells.items()]
        return tag("div", _picture(case), tag("dl", *named) if named else case["input"], class_="content")

    def _source(self, case: Case) -> Source:
        return self._sources.get(case.get("position", -1), Source("", {}))


def listed(cases: Sequence[Case], lookup: Lookup | None) -> Html:
    listing = Listing(cases, lookup)
    rows = [(listing.place(case), case["truth"], case["prediction"], listing.content(case)) for case in cases]
    legend = tag("p", _LEGEND, class_="aside") if any("regions" in case for case in cases) else ""
    return joined([legend, folded(("where", "truth", "prediction", "row"), rows)])


def folded(header: Sequence[str], rows: Sequence[Sequence[object]], kind: str = "") -> Html:
    """The first rows, and the others for whoever asks."""
    first, rest = (table(header, part, f"cards rows {kind}") for part in (rows[:SHOWN], rows[SHOWN:]))
    more = len(rows) - SHOWN
    return joined([first, tag("details", tag("summary", f"The next {more}"), rest)]) if more > 0 else first


def _spelled(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict | bool):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell)


def _picture(case: Case) -> Html:
    if "picture" not in case:
        return Html()
    picture = ImageOps.contain(Image.fromarray(case["picture"]), (_PICTURE, _PICTURE))
    if not case.get("regions"):
        return _image(picture)
    tinted = picture.convert("RGB")
    pen, most = ImageDraw.Draw(tinted, "RGBA"), abs(case["regions"][0]["weight"]) or 1
    for region in case["regions"]:
        left, top, right, bottom = (
            round(share * size) for share, size in zip(region["box"], picture.size * 2, strict=True)
        )
        colour = *(_FOR if region["weight"] > 0 else _AGAINST), round(_MOST_OPAQUE * abs(region["weight"]) / most)
        pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), colour)
    return joined([_image(picture), _image(tinted, _LEGEND)])


def _image(picture: Image.Image, about: str = "") -> Html:
    picture.save(file := io.BytesIO(), "PNG")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("img", src=source, alt=about)
