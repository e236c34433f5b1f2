"""Public data sets that `--data NAME` downloads once."""

from pathlib import Path
from typing import ClassVar

from zoo_datasets.text.dataset import LabelledText

_CLUE = "https://storage.googleapis.com/cluebenchmark/tasks"
_GLUE = "https://dl.fbaipublicfiles.com/glue/data"


class Tnews(LabelledText):
    """CLUE's TNEWS: Chinese news headlines in 15 classes."""

    url: ClassVar[str] = f"{_CLUE}/tnews_public.zip"
    checksum: ClassVar[str] = "sha256:77c476e70cfe0b014a81b84c6e1db2142a8a2f52f4ae0a8216aa75e673933462"


class Afqmc(LabelledText):
    """CLUE's AFQMC: do two Chinese questions mean the same?"""

    url: ClassVar[str] = f"{_CLUE}/afqmc_public.zip"
    checksum: ClassVar[str] = "sha256:5a4cb1556b833010c329fa2ad2207d9e98fc94071b7e474015e9dd7c385db4dc"


class Iflytek(LabelledText):
    """CLUE's IFLYTEK: long Chinese app descriptions in 119 classes."""

    url: ClassVar[str] = f"{_CLUE}/iflytek_public.zip"
    checksum: ClassVar[str] = "sha256:c59b961b29f1d0bad0c5e01aa62e4a61a80e9cfb980ce89b06c000851fbb3b06"


class Ocnli(LabelledText):
    """CLUE's OCNLI: inference between two Chinese sentences (non-commercial use)."""

    may_be_random: ClassVar[bool] = False
    url: ClassVar[str] = "https://github.com/CLUEbenchmark/OCNLI/archive/02d55cb3c7dc984682677b8dd81db6a1e4710720.zip"
    checksum: ClassVar[str] = "sha256:93abd5dbe417101d4c7526920fae59cc67969936c1868b1559fa4802839c49d0"

    def find(self, folder: Path) -> dict[str, list[Path]]:
        """The download is the authors' whole repository. Its later commits call the training set train.50k.json."""
        inner = folder / "data" / "ocnli"
        if not inner.is_dir():
            return super().find(folder)
        train = "train.50k.json" if (inner / "train.50k.json").is_file() else "train.json"
        return {"train": [inner / train], "dev": [inner / "dev.json"], "test": [inner / "test.json"]}


class Sst2(LabelledText):
    """GLUE's SST-2: the sentiment of sentences from film reviews."""

    url: ClassVar[str] = f"{_GLUE}/SST-2.zip"
    checksum: ClassVar[str] = "sha256:d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa"


class StsB(LabelledText):
    """GLUE's STS-B: how alike two sentences are, from 0 to 5."""

    url: ClassVar[str] = f"{_GLUE}/STS-B.zip"
    checksum: ClassVar[str] = "sha256:e60a6393de5a8b5b9bac5020a1554b54e3691f9d600b775bd131e613ac179c85"


class Rte(LabelledText):
    """GLUE's RTE: does one text entail another?"""

    url: ClassVar[str] = f"{_GLUE}/RTE.zip"
    checksum: ClassVar[str] = "sha256:6bf86de103ecd335f3441bd43574d23fef87ecc695977a63b82d5efb206556ee"


class Qnli(LabelledText):
    """GLUE's QNLI: does a sentence answer a question?"""

    url: ClassVar[str] = f"{_GLUE}/QNLIv2.zip"
    checksum: ClassVar[str] = "sha256:e634e78627a29adaecd4f955359b22bf5e70f2cbd93b493f2d624138a0c0e5f5"


class Mnli(LabelledText):
    """GLUE's MNLI: inference between two sentences, with matched and mismatched dev sets."""

    url: ClassVar[str] = f"{_GLUE}/MNLI.zip"
    checksum: ClassVar[str] = "sha256:e7c1d896d26ed6caf700110645df426cc2d8ebf02a5ab743d5a5c68ac1c83633"
