"""The border with the user's run: a fault of ours switches off one part for one cell, and is told once."""

from __future__ import annotations

import contextlib
import itertools
import logging
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeVar

from nbmonitor.signal_masks import no_sigpipe

T = TypeVar("T")
HEADING = "Traceback (most recent call last):\n"
logger = logging.getLogger("nbmonitor")
logger.addHandler(logging.NullHandler())


class Faults:
    def __init__(self) -> None:
        self.off: dict[str, str] = {}  # the message for each part that is off now
        self.retrying: dict[str, str] = {}  # parts that fail for now, such as on a full disk
        self.tracebacks: dict[str, str] = {}  # as text: an exception would keep the user's variables alive
        self._messages: dict[str, str] = {}  # the latest for each part that has ever been off
        self._told: set[str] = set()
        self._scope = ""

    def notes(self) -> tuple[str, ...]:
        return tuple((self.retrying | self._messages).values())

    def try_again(self, scope: str) -> None:
        """The cell, block or script of that name begins, and every part gets a new chance in it."""
        self._scope = f" in {scope}"
        self.off.clear()

    def report(self, part: str, error: Exception) -> None:
        """Switches `part` off. Printing and logging wait for `tell`, so that they never land in the user's output."""
        raise_if_users(error)
        if part not in self.off:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            message = f"{part} switched off after a fault{self._scope} ({cause}). Training is not affected."
            self.off[part] = self._messages[part] = message
            # With no columns: Python would parse each line to mark them. See `line_profiler/parsing.py` for the harm.
            frames = traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__)).format()
            self.tracebacks[part] = "".join([HEADING, *frames, *traceback.format_exception_only(error)])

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
        for part, message in (self.retrying | self._messages).items():
            if part not in self._told:
                self._told.add(part)
                with ignoring(OSError, ValueError), no_sigpipe():  # the user may have closed stderr
                    print(f"nbmonitor: {message}", file=sys.stderr)
                    if part in self.tracebacks:
                        logger.warning("%s failed:\n%s", part, self.tracebacks[part])


@contextlib.contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """`contextlib.suppress` for the user's thread, where an alarm may raise one of the same kinds."""
    try:
        yield
    except kinds as error:
        raise_if_users(error)


def raise_if_users(error: BaseException) -> None:
    """An alarm can go off while our code runs. What its handler raises belongs to the user."""
    for each in (error, _displaced_by(error)):
        if each and _raised_by_users_signal_handler(each):
            raise each


def _displaced_by(error: BaseException) -> BaseException | None:
    """An alarm inside `threading` can leave a lock unheld, whose release then raises in its place."""
    earlier = error.__context__
    frames = {frame for frame, _ in traceback.walk_tb(error.__traceback__)}
    return earlier if earlier and earlier.__traceback__ and earlier.__traceback__.tb_frame in frames else None


def _raised_by_users_signal_handler(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        not str(frame.f_globals.get("__name__")).startswith(("nbmonitor.", "contextlib"))
        and (_was_given_signal(frame, caller) or _is_installed_handler(frame))
        for caller, frame in itertools.pairwise(frames)
    )


def _was_given_signal(frame: FrameType, interrupted: FrameType) -> bool:
    """Any kind of callable can be a handler, and it may remove itself before it raises. But it gets these two."""
    values = [each for value in frame.f_locals.values() for each in (value if type(value) is tuple else (value,))]
    return any(each is interrupted for each in values) and any(type(each) is int for each in values)


def _is_installed_handler(frame: FrameType) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    return any(getattr(getattr(each, "func", each), "__code__", None) is frame.f_code for each in handlers)
