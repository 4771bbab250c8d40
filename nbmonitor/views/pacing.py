"""When a live view is next drawn."""

from __future__ import annotations

FRAME_S = 1.0
SLOWEST_FRAME_S = 5.0
EAGER_S, SLOWER_EVERY_S = 15.0, 600.0


class Pacing:
    """Once a second at first, and slower as a cell goes on: a server with no browser buffers every frame."""

    def __init__(self, frame_s: float = FRAME_S, drawn_while_busy: bool = False) -> None:
        self._frame_s = frame_s
        self._busy_since: float | None = None
        self._drawn_at = 0.0
        self._drawn_while_busy = drawn_while_busy  # so one more frame is owed, to say that the cell has ended

    def is_due(self, now: float, busy: bool) -> bool:
        if not busy:
            last_frame, self._drawn_while_busy, self._busy_since = self._drawn_while_busy, False, None
            return last_frame
        if self._busy_since is None:
            self._busy_since, self._drawn_at = now, now - self._frame_s + FRAME_S / 2
        busy_s = now - self._busy_since
        period_s = min(SLOWEST_FRAME_S, self._frame_s + (busy_s > EAGER_S) + busy_s // SLOWER_EVERY_S)
        if now - self._drawn_at < 0.9 * period_s:
            return False
        self._drawn_at, self._drawn_while_busy = now, True
        return True
