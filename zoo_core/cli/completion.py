"""`zoo completion`."""

import shtab

from zoo_core.cli.parser import new_parser
from zoo_core.config import registry

_PATHS = ("RUN", "D", "F", "W", "WEIGHTS", "FOLDER", "INPUT", "RECIPE|RUN")


def completion_script(shell: str) -> str:
    """It knows the recipes that are installed now."""
    parser, commands = new_parser()
    recipes = sorted({entry.name for entry in registry.entries("recipe")})
    for action in (action for command in commands.values() for action in command._actions):
        if action.metavar in ("RECIPE", "RECIPE|RUN"):
            action.choices = recipes
        if action.metavar in _PATHS:
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    return shtab.complete(parser, shell)
