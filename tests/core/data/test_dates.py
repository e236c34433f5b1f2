import random
from datetime import UTC, date, datetime, timedelta

import pytest

from zoo_core import binary_tables, dates


def moments(count=60):
    rng = random.Random(0)
    return [
        datetime(2022, 11, 20) + timedelta(days=rng.randrange(500), minutes=rng.randrange(1440)) for _ in range(count)
    ]


@pytest.mark.parametrize("clock", ["", " %H:%M", " %-I:%M %p", "T%H:%M:%S", ", %H:%M:%S.%f", " %H时%M分"])
@pytest.mark.parametrize(
    "day",
    [
        "%Y-%m-%d", "%Y/%-m/%-d", "%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%y", "%-d.%-m.%y", "%m-%d-%y", "%y/%m/%d",
        "%d %m %Y", "%d%b%Y", "%Y-%b-%d",
        "%Y_%m_%d", "%Y年%-m月%-d日", "%Y. %-m. %-d.", "%-d-%b-%y", "%B %-d, %Y", "%A, %-d %B %Y",
    ],
)  # fmt: skip
def test_a_column_settles_its_order_and_gives_its_moments_back(day, clock):
    texts = [moment.strftime(day + clock) for moment in moments()]
    (order,) = dates.orders(texts)
    right = moments() if clock else [moment.replace(hour=0, minute=0) for moment in moments()]
    assert [dates.parse(text, order) for text in texts] == right


@pytest.mark.parametrize(
    "text",
    [
        "2018-10-10T20:19:24Z", "2018-10-10 20:19:24 UTC", "Wed Oct 10 20:19:24 +0000 2018", "20181010T201924Z",
        "Wed, 10 Oct 2018 22:19:24 +0200", "2018/10/10 9:19:24 PM GMT+1", "October 10th, 2018 at 14:49:24-05:30",
    ],
)  # fmt: skip
def test_zones_are_followed(text):
    assert dates.parse(text) == datetime(2018, 10, 10, 20, 19, 24, tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["2024-03", "03/2024", "March 2024", "2024年3月", binary_tables.Typed(date(2024, 3, 1))]
)
def test_months_and_typed_cells(text):
    assert dates.orders([text]) == ("year",) and dates.parse(text) == datetime(2024, 3, 1)


def test_the_order_stays_open_while_no_day_is_above_12():
    assert dates.orders(["02/01/2023", "03/01/2023"]) == dates.orders(["02/01/23", "03/01/23"]) == ("day", "month")
    assert dates.orders(["2023-01-02", "13/01/2023"]) == ("day",)


@pytest.mark.parametrize(
    "values",
    [
        [], ["1.2.10", "1.3.11"], ["20240301"], ["2024.03"], ["10.0.0.1"], ["12:30:45"], ["May"], ["may 12"],
        ["13/01/2023", "01/13/2023"], ["2023-02-30"], ["555-12-1234"], ["1,234,2020"], ["See you on 2024-03-01"],
        ["3,12,25"], ["10-20"],
    ],
)  # fmt: skip
def test_what_is_no_date(values):
    assert dates.orders(values) == ()
