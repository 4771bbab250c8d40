"""The control bar. The kernel hears a click only once the busy cell has ended."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import ipywidgets

from nbmonitor.errors import UserError
from nbmonitor.recording.records import Recording
from nbmonitor.views import html

LATEST = ("Latest run", 0)
MAX_CHOICES = 50


@dataclass(frozen=True)
class Actions:
    choose: Callable[[int | None], None]
    is_running: Callable[[], bool]
    toggle: Callable[[], None]
    reset: Callable[[], None]
    save: Callable[[], Path]


class Bar(ipywidgets.HBox):  # type: ignore[misc]
    def __repr__(self) -> str:
        """Stands in its place wherever widgets are not drawn."""
        return "Run %nbmonitor for a live dashboard and its buttons."


class Controls:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._runs = ipywidgets.Dropdown(options=[LATEST], layout={"width": "150px"})
        self._runs.observe(lambda change: self._chosen(change["new"]), "value")
        self._listing = False
        self._toggle = self._button("Stop", "Stop or start monitoring", actions.toggle)
        reset = self._button("Reset", "Forget what was recorded", actions.reset)
        save = self._button("Save snapshot", "Write the HTML file beside the notebook", self._save)
        self._message = ipywidgets.HTML()
        parts = [self._runs, self._toggle, reset, save, self._message]
        self.box = Bar(parts, layout={"flex_flow": "row wrap"})

    @staticmethod
    def _button(label: str, tooltip: str, action: Callable[[], None]) -> ipywidgets.Button:
        button = ipywidgets.Button(description=label, tooltip=tooltip, layout={"width": "auto"})
        button.on_click(lambda _: action())
        return button

    def _chosen(self, run_id: int) -> None:
        if not self._listing:
            self._actions.choose(run_id or None)

    def _save(self) -> None:
        try:
            self._message.value = html.saved_link(self._actions.save())
        except UserError as error:
            self._message.value = html.render("remark", message=str(error))

    def is_due(self, now: float, busy: bool) -> bool:
        return False

    def draw(self, recording: Recording, muted: Collection[str]) -> None:
        self._toggle.description = "Stop" if self._actions.is_running() else "Start"
        finished = [(run.name, run.id) for run in reversed(recording.runs) if not run.live]
        options = (LATEST, *finished[:MAX_CHOICES])
        if options != tuple(self._runs.options):
            self._listing, chosen = True, self._runs.value
            self._runs.options = options
            self._runs.value = chosen if chosen in dict(options).values() else 0
            self._listing = False

    def close(self) -> None:
        for widget in (*self.box.children, self.box):
            widget.close()
