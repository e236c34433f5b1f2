"""Public data sets that `--data NAME` downloads once."""

from typing import ClassVar

from zoo_datasets.clicks.dataset import Clicks


class Criteo(Clicks):
    """Criteo's display advertising challenge: 45.8 million rows, 4.6 GB to download (non-commercial use)."""

    url: ClassVar[str] = "https://go.criteo.net/criteo-research-kaggle-display-advertising-challenge-dataset.tar.gz"
    checksum: ClassVar[str] = "md5:df9b1b3766d9ff91d5ca3eb3d23bed27"
