"""Mistakes by the user, each told in one line that names the cause and the cure."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn


class UserError(ValueError):
    pass


class OneLineParser(argparse.ArgumentParser):
    def __init__(self, *, hint: str, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.hint = hint

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; {self.hint}")
