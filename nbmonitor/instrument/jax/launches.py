"""Which of the user's lines launch single operations, as against a function that was jitted whole."""

from __future__ import annotations

import re
import traceback
from types import FrameType

from nbmonitor.instrument.feeding import Place
from nbmonitor.line_profiler import usercode
from nbmonitor.line_profiler.names import user_frames
from nbmonitor.line_profiler.stack_sample import CodePosition, Role, StackSample

LIBRARIES = ("jax.", "flax.", "optax.")
# Copies between the host and the device cannot go into a jitted function.
COPIES = re.compile(r"jax\.((numpy\.)?(as)?array$|ArrayImpl\.|device_|block_until_ready)")
INDEXING = "jax.ArrayImpl.__getitem__"
EARLY_LAUNCHES = 32  # a judgement: enough to meet most lines of a loop


class Launches:
    """Finding a launch's line is costly. So that is done only in the first steps, and for the first after a sample."""

    def __init__(self) -> None:
        self.is_wanted, self._early_left = False, 0
        self._of_functions: set[Place] = set()
        self._of_operations: dict[Place, tuple[str, int, str]] = {}  # with the line from which JAX was first entered

    def look_at_the_next(self) -> None:
        """So that the first samples, which stand for the most time, already know their lines."""
        self.is_wanted, self._early_left = True, EARLY_LAUNCHES

    def seen(self, caller: FrameType, is_operation: bool) -> None:
        self._early_left -= 1
        self.is_wanted = self._early_left > 0
        if (own := next(user_frames(caller), None)) is None:
            return
        place = (own.f_code.co_filename, own.f_lineno)
        if is_operation:
            frames = [frame for frame, _ in traceback.walk_stack(caller)]
            inside = (each for each in reversed(frames) if str(each.f_globals.get("__name__")).startswith(LIBRARIES))
            entry = next(user_frames(next(inside, own)), own)
            self._of_operations[place] = (
                entry.f_code.co_filename,
                entry.f_lineno,
                usercode.function_name(entry.f_code),
            )
        else:
            self._of_functions.add(place)

    def unjitted(self, sample: StackSample) -> CodePosition | None:
        """If the sample fell on single operations, the call that lacks `jax.jit`. That is outside the layers."""
        self.is_wanted = True
        position, function = sample.position, sample.position.call or sample.position.callee or ""
        computes = function.startswith(LIBRARIES) and not COPIES.match(function)
        if position[:2] in self._of_functions:  # so only its arguments count, as in `step(state, images[picked])`
            computes = sample.role is not Role.JAX and (computes or function == INDEXING)
        elif not function:
            computes = sample.role is Role.JAX
        if not (computes and (entry := self._of_operations.get(position[:2]))):
            return None
        return position._replace(file=entry[0], line=entry[1], function=entry[2])
