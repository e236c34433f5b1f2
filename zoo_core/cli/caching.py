"""`zoo cache`."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from zoo_core.base.cache import IN_USE, cache_root, is_used_by_others
from zoo_core.base.errors import UserError
from zoo_core.cli.output import print_json, print_lines, print_table

_MADE_AGAIN = {
    "encoded": "Encoded rows, splits and audits",
    "unpacked": "The content of archives",
    "fetched": "Copies of what is in buckets",
    "graphs": "Compiled graphs",
    "kernels": "Compiled kernels",
    "migrated": "Assets of runs in an earlier format",
    "engine": "MindSpore's crash dumps",
    "scratch": "What killed commands have left",
}
_KEPT = {
    "huggingface": "Models from Hugging Face, which only a network brings back",
    "modelscope": "Models from ModelScope, which only a network brings back",
    "hub-listings": "Which files those models have",
    "downloads": "Downloaded data, which only a network brings back",
    "runs": "Runs for a bucket, which may not all be uploaded",
    "memory": "The only copy of data that earlier runs were given in memory",
}


def show_cache(stdout: TextIO, *, clear: bool, as_json: bool) -> None:
    root = cache_root()
    folders = [path for path in sorted(root.glob("*")) if path.name != IN_USE]
    parts: list[dict[str, Any]] = [
        {
            "name": path.name,
            "bytes": _size(path),
            "clearable": path.name in _MADE_AGAIN and path.is_dir() and not path.is_symlink(),
            "about": (_MADE_AGAIN | _KEPT).get(path.name, "Not zoo's"),
        }
        for path in folders
    ]
    clearable = [part for part in parts if part["clearable"]]
    size = sum(part["bytes"] for part in clearable)
    if clear:
        if is_used_by_others():
            raise UserError(
                f"Another zoo command is using {root}, so nothing was cleared. Try again once it has ended."
            )
        for part in clearable:
            shutil.rmtree(root / part["name"])
        parts = [part for part in parts if not part["clearable"]]
    if as_json:
        print_json({"folder": str(root), "parts": parts, "cleared": size if clear else 0}, stdout)
        return
    rows = [(part["name"], _shown(part["bytes"]), "" if part["clearable"] else "kept", part["about"]) for part in parts]
    print_table(str(root), ("", "", "", ""), rows, stdout)
    advice = f"`zoo cache --clear` frees {_shown(size)}, which zoo makes again when it is needed."
    print_lines([f"Cleared {_shown(size)}." if clear else advice], stdout)


def _size(path: Path) -> int:
    """Links are not followed."""
    total = 0
    inside = () if path.is_symlink() else (Path(top, name) for top, _, names in os.walk(path) for name in names)
    for file in [path] if path.is_file() else inside:
        with suppress(OSError):  # another command has removed it
            total += file.lstat().st_size
    return total


def _shown(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
