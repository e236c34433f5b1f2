"""Which data sets inherit `may_be_random = False`."""

from zoo_datasets import LabelledText


class Reversing:
    def read(self, files, *, labels):
        return reversed(list(super().read(files, labels=labels)))


def test_the_promise_is_inherited_until_a_class_defines_a_method():
    class Download(LabelledText):
        url = "file:///reviews.zip"
        max_length: int = 64

    class Reversed(Reversing, Download):
        pass

    class Promised(Reversed):
        may_be_random = False

    class Withdrawn(Download):
        may_be_random = True

    assert not Download().may_vary() and not Promised().may_vary()
    assert Reversed().may_vary() and Withdrawn().may_vary()
