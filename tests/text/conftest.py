import zipfile

import pytest

from helpers import FIXTURES


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Small random models of transformers, by encoder and head, each with its recorded answers."""
    zipfile.ZipFile(FIXTURES / "encoders.zip").extractall(folder := tmp_path_factory.mktemp("encoders"))
    return folder
