"""Keeps MindSpore's logs off the terminal and its crash dumps out of the working folder."""

import os

from zoo_core.base.cache import cache_root


def quiet_engine() -> None:
    """Takes effect only before MindSpore is imported, and yields to the user's own settings."""
    os.environ.setdefault("GLOG_v", "4")
    os.environ.setdefault("MS_OM_PATH", str(cache_root() / "engine"))
