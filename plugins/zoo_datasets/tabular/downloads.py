"""Public data sets that `--data NAME` downloads once."""

from collections.abc import Sequence
from typing import ClassVar

from zoo_datasets.tabular.clicks import Clicks


class Criteo(Clicks):
    """Criteo's display advertising challenge: 45.8 million rows, 4.6 GB to download (non-commercial use)."""

    url: ClassVar[str] = "https://go.criteo.net/criteo-research-kaggle-display-advertising-challenge-dataset.tar.gz"
    mirrors: ClassVar[Sequence[str]] = (
        "https://huggingface.co/datasets/Recommenders/criteo/resolve/main/dac.tar.gz",
        "https://ndownloader.figshare.com/files/10082655",
    )
    checksum: ClassVar[str] = "md5:df9b1b3766d9ff91d5ca3eb3d23bed27"
