"""Builds the manual as a site with Sphinx. The pages are plain Markdown, so the sidebar is made from their links."""

import re

from sphinx.application import Sphinx

project = html_title = "zoo"
extensions = ["myst_parser"]
myst_heading_anchors = 3
html_theme = "furo"


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            pages = re.findall(r"^\| \[.*?\]\((.*?)\.md\)", section, re.MULTILINE)
            source[0] += "\n".join(
                ["\n```{toctree}", ":hidden:", f":caption: {section.splitlines()[0]}", *pages, "```\n"]
            )
    elif page == "api":
        source[0] += "\n```{toctree}\n:hidden:\n:glob:\napi/*\n```\n"


def link_to_readmes(app: Sphinx, page: str, source: list[str]) -> None:
    """Those of the outside packages are not pages of the site, so they become downloads, as source files do."""
    source[0] = re.sub(r"\[([^]]+)\]\((\.\./plugins/[^)]+\.md)\)", r"{download}`\1 <\2>`", source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", link_to_readmes)
    app.connect("source-read", add_navigation)
