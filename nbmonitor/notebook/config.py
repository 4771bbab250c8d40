"""`%config NbMonitor.interval = 0.5`: the settings as traits."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import traitlets
from traitlets.config import Config, Configurable

from nbmonitor.errors import UserError
from nbmonitor.settings import Settings

_TRAITS = {
    setting.name: traitlets.Any(setting.default, help=setting.metadata["help"]).tag(config=True)
    for setting in fields(Settings)
}


class NbMonitor(type("Traits", (Configurable,), _TRAITS)):  # type: ignore[misc]
    """Settings of the nbmonitor extension."""

    def __init__(self, shell: Any, changed: Callable[[Settings], None]) -> None:
        super().__init__()
        self._shell = shell
        self._changed = changed
        self._settings = Settings()
        self.update_config(shell.config)

    def update_config(self, config: Config) -> None:
        """Takes what is valid. A bad value gets one line, and does not come back at the next load."""
        for name, value in list(config.get("NbMonitor", {}).items()):
            try:
                self._settings = self._settings.changed(**{name: value})
            except UserError as error:
                print(f"nbmonitor: {error}", file=sys.stderr)
                self._shell.config.NbMonitor.pop(name, None)
            else:
                setattr(self, name, getattr(self._settings, name))
        self._changed(self._settings)
