"""The border with the user's run: a fault of ours switches off one part, and is told once."""

from __future__ import annotations

import contextlib
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Faults:
    def __init__(self) -> None:
        self.off: dict[str, str] = {}
        self._told: set[str] = set()

    def report(self, part: str, error: Exception) -> None:
        """Switch `part` off. Printing waits for `tell`, so that it never lands inside the user's output."""
        for each in (error, _displaced_by(error)):
            if each and _raised_by_users_signal_handler(each):
                raise each
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        self.off.setdefault(part, f"{part} switched off after a fault ({cause}). Training is not affected.")

    def attempt(self, part: str, action: Callable[[], T]) -> T | None:
        """The result of `action`, or None if it fails or its part is already off."""
        if part in self.off:
            return None
        try:
            return action()
        except Exception as error:  # noqa: BLE001
            self.report(part, error)
            return None

    def tell(self) -> None:
        for part, message in list(self.off.items()):
            if part not in self._told:
                self._told.add(part)
                with contextlib.suppress(OSError, ValueError):  # the user may have closed stderr
                    print(f"nbmonitor: {message}", file=sys.stderr)


def _displaced_by(error: Exception) -> BaseException | None:
    """An alarm inside `threading` can leave a lock unheld, whose release then raises in its place."""
    earlier = error.__context__
    frames = {frame for frame, _ in traceback.walk_tb(error.__traceback__)}
    return earlier if earlier and earlier.__traceback__ and earlier.__traceback__.tb_frame in frames else None


def _raised_by_users_signal_handler(error: BaseException) -> bool:
    """An alarm can go off while our code runs. What its handler raises belongs to the user."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(
        frame.f_code in codes and not frame.f_globals.get("__name__", "").startswith("nbmonitor.")
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
