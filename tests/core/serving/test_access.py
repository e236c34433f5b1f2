"""Who is answered by a server that has no key."""

import pytest
from starlette.datastructures import Headers

from zoo_core import UserError
from zoo_core.serving.access import Access
from zoo_core.serving.limits import Refusal


def test_a_key_or_another_guard_allows_any_address():
    with pytest.raises(UserError, match="ZOO_API_KEY"):
        Access().check_address("0.0.0.0")
    Access(key=b"sesame").check_address("0.0.0.0")
    Access(guarded_elsewhere=True).check_address("0.0.0.0")


@pytest.mark.end_to_end
def test_behind_a_proxy_any_name_is_answered_but_still_no_foreign_page():
    access, origin = Access(guarded_elsewhere=True), {"origin": "https://models.example"}
    for proxied in (
        {"host": "models.example"},
        {"host": "127.0.0.1:8000", "x-forwarded-host": "models.example"},
        {"host": "127.0.0.1:8000", "sec-fetch-site": "same-origin"},
    ):
        access.check_request("/predict", Headers(origin | proxied))
    with pytest.raises(Refusal, match="a page from"):
        access.check_request("/predict", Headers(origin | {"host": "other.example", "sec-fetch-site": "cross-site"}))
