"""Decides what kind of work a sampled line of a PyTorch loop does, and whether the device stood idle for it."""

from __future__ import annotations

import re
from collections import Counter
from types import FrameType, ModuleType

import torch
from torch import Tensor

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.idle import IdleTimer
from nbmonitor.instrument.loop_lines import LoopLines
from nbmonitor.instrument.pytorch.compat import unobserved
from nbmonitor.instrument.pytorch.evaluation import Evaluation
from nbmonitor.instrument.pytorch.line_values import READ_OUTS, LineValues, extends_graph, kind_on_cpu, values_on
from nbmonitor.instrument.pytorch.loop_flow import LoopFlow
from nbmonitor.instrument.pytorch.steps import StepHooks
from nbmonitor.line_profiler.operands import called_function, called_name, is_plain_python, operands, words_of
from nbmonitor.line_profiler.stack_sample import PHASES, CodePosition, Role, StackSample
from nbmonitor.recording.records import SUM, LineKind, Model
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.tally import AHEAD, EXCHANGE, HIDDEN, LONG_CALL, STREAMING, UNSEEN

# Judgement: a line is looked into at these samples of it: at the first, its variables may not exist yet.
INSPECT_AT = (1, 3, 20)
BATCHES_WITHOUT_MODEL = 3  # judgement: by then a module or an optimizer would have been seen
TENSOR_LIBRARIES = ("torch.", "einops.")
UNREAD = LineValues()
FILE_FUNCTIONS = ("torch.save", "torch.load")
# These convert or gather data on the host, so the cure is not to move it to the GPU first.
GATHERS = re.compile(r"torch\.(tensor|as_tensor|\w*Tensor|cat|concat|[vh]?stack)$")


class TorchLoop(LoopLines):
    def __init__(self, idle: IdleTimer, steps: StepHooks) -> None:
        self._idle = idle
        self._steps = steps
        self.begin()

    def begin(self) -> None:
        self._lines: dict[tuple[str, int], LineValues] = {}
        self._plain_lines: dict[tuple[str, int], bool] = {}  # inside a model on a GPU, where they launch nothing
        self._parts: dict[tuple[str, int, int], LineKind | None] = {}  # of lines, by instruction
        self._samples = Counter[object]()  # of each line and each part
        self._readers: tuple[LoopFlow, Evaluation] | None = None
        self._look_at_batch = BATCHES_WITHOUT_MODEL
        self._graph_on_cpu: CodePosition | None = None  # a line whose work on the CPU has a backward pass too

    def collect(self) -> None:
        for reader in self._readers or ():
            reader.read_source()

    def key(self, run: RunRecorder, sample: StackSample, weight_s: float) -> str:
        if self._readers is None or self._readers[0].run is not run:
            first_calls = self._steps.first_calls
            self._readers = (LoopFlow(run, first_calls.training), Evaluation(run, self._idle, first_calls))
        flow, evaluation = self._readers
        if sample.is_outside_modules and sample.here and not torch.is_grad_enabled():  # such as a softmax of results
            sample = sample._replace(role=Role.USER)
        key = self._key(run, sample)
        flow.saw(key, sample, self._values_of(sample))
        evaluation.saw(sample, weight_s)
        self._steps.after_update = evaluation.backlog.updated if evaluation.is_costly else None
        return key

    def _values_of(self, sample: StackSample) -> LineValues:
        return self._lines.get(sample.position[:2], UNREAD)

    def _key(self, run: RunRecorder, sample: StackSample) -> str:
        if sample.role is Role.UNSEEN:
            return UNSEEN
        if sample.here and sample.role is Role.FORWARD and not run.models:
            self._steps.place_running_model(run)
        if not run.models and (frame := sample.frame):
            self._place_loose_tensors(run, frame, sample.position.line)
        on_gpu = bool(run.gpu_indices)
        if on_gpu and sample.role in PHASES and (sample.position.call or sample.position.callee):
            return self._beside_gpu(run, sample, sample.position, "host")
        # A GPU's part of the pass runs on a thread of torch's, so this thread is at work only for the CPU's part.
        if on_gpu and sample.role is Role.BACKWARD and self._graph_on_cpu and not sample.was_blocked:
            return self._beside_gpu(run, sample, self._graph_on_cpu, "cpu-tensors")
        if sample.role in PHASES and not (on_gpu and sample.role is Role.FORWARD):
            return self._of_model(run, sample, sample.role)
        if sample.role in (Role.EXCHANGE, Role.STREAMING):
            return EXCHANGE if sample.role is Role.EXCHANGE else STREAMING
        if sample.role is Role.STACK_TRACE and torch.is_anomaly_enabled():
            return source_lines.key_of(run, source_lines.ELSEWHERE, "anomaly")
        kind = self._kind(sample, on_gpu)
        if kind is None:
            return "forward" if sample.role is Role.FORWARD else UNSEEN
        if sample.role is Role.FORWARD and self._plain_lines.get(sample.position[:2]):
            return self._beside_gpu(run, sample, sample.position, "host")
        on_cpu = self._kind_on_cpu(sample) if on_gpu else None
        kind, in_model = on_cpu or kind, sample.role is Role.FORWARD and not on_cpu
        if on_cpu and sample.role is Role.FORWARD and not self._values_of(sample).has_arrays:
            sample = _with_callee(sample)
        may_be_corrected = (on_gpu and not in_model) or (sample.position.call and kind != "host")
        is_gathering = kind in ("copy", "cpu-tensors") and GATHERS.match(sample.position.callee or "")
        if may_be_corrected and (is_gathering or _is_outside_torch(sample)):
            kind = "host"
        elif on_gpu and kind == "host" and sample.position.call:  # a function of torch's, which may wait for the GPU
            kind = "sync"
        if kind == "model" or (in_model and kind != "cpu-tensors"):
            return self._of_model(run, sample, Role.OPTIMIZER if _uses_gradients(sample) else Role.FORWARD)
        position = sample.position
        if self._values_of(sample).has_tensors and _is_in_pythons_sum(sample):
            position = position._replace(call=None, callee=SUM)
        return self._beside_gpu(run, sample, position, kind) if on_gpu else source_lines.key_of(run, position, kind)

    def _beside_gpu(self, run: RunRecorder, sample: StackSample, position: CodePosition, kind: LineKind) -> str:
        if kind != "copy" and self._gpu_is_busy(run, sample):
            return HIDDEN
        # After a long call we learn only that the GPU is idle by now. The diagnosis settles for how long it has been.
        return source_lines.key_of(run, position, kind, run.clock() - (run.updated_at or run.last_at))

    def _place_loose_tensors(self, run: RunRecorder, frame: FrameType, line: int) -> None:
        """Work on a GPU needs neither a module nor an optimizer. Unless it is known, waits for it would be blamed."""
        batches = run.latest_pass.tally.batches if run.latest_pass else 0
        if batches >= self._look_at_batch:
            self._look_at_batch = batches + 1 + batches // 8
            with unobserved():
                tensors = (each for each in operands(frame, line).reads.values() if issubclass(type(each), Tensor))
                device = next((each.device for each in tensors if each.device.type in self._idle.accelerators), None)
            if device:
                run.step()
                run.models_placed((Model("model", {str(device): 0}, is_unnamed=True),), device.type)
                self._lines, self._samples = {}, Counter()

    def _gpu_is_busy(self, run: RunRecorder, sample: StackSample) -> bool:
        return sample.here is not None and any(
            self._idle.is_idle(run.gpu_kind, each) is False for each in run.gpu_indices
        )

    def _of_model(self, run: RunRecorder, sample: StackSample, phase: Role) -> str:
        if run.gpu_indices and sample.in_long_call:  # a launch takes microseconds
            return LONG_CALL if sample.role in PHASES else HIDDEN
        # The backward pass is one call, and the GPU's state at its end says little of the rest.
        return AHEAD if phase is not Role.BACKWARD and self._gpu_is_busy(run, sample) else str(phase.value)

    def _kind(self, sample: StackSample, on_gpu: bool) -> LineKind | None:
        """None for a line whose variables cannot be read, and which may be the model's or a wait for the GPU."""
        if sample.code is None:
            return "host"
        place = sample.position[:2]
        is_new = place not in self._lines
        if frame := self._frame_to_inspect(sample, place):
            with unobserved():
                values = self._lines[place] = values_on(frame, sample.position.line, on_gpu)
                if sample.role is Role.FORWARD and self._plain_lines.get(place, True):
                    self._plain_lines[place] = values.kind == "host" and is_plain_python(operands(frame, place[1]))
                if values.kind == "cpu-tensors" and not is_new and extends_graph(frame, place[1]):
                    self._graph_on_cpu = sample.position
        elif is_new and _may_use_tensors(sample, on_gpu):
            return None
        return self._values_of(sample).kind

    def _kind_on_cpu(self, sample: StackSample) -> LineKind | None:
        """Of the part of its line that the sample fell on, such as the first call of `torch.randn(n).to(device)`."""
        values, part = self._values_of(sample), (*sample.position[:2], sample.instruction)
        if not (values.kind == "copy" or values.has_arrays or values.makes_tensor):
            return None
        if frame := self._frame_to_inspect(sample, part):
            with unobserved():
                self._parts[part] = kind_on_cpu(frame, sample.instruction, values.kind == "copy")
        return self._parts.get(part)

    def _frame_to_inspect(self, sample: StackSample, place: object) -> FrameType | None:
        frame = sample.frame
        self._samples[place] += frame is not None
        return frame if self._samples[place] in INSPECT_AT else None


def _with_callee(sample: StackSample) -> StackSample:
    """A sample inside a model comes without one of torch's, which would nearly always be a launch."""
    frame = sample.frame
    callee = frame and called_function(frame.f_code, sample.instruction, frame.f_globals)
    return sample._replace(position=sample.position._replace(callee=callee))


def _uses_gradients(sample: StackSample) -> bool:
    """As an update that is written by hand does."""
    code = sample.code if sample.role is not Role.FORWARD else None
    return code is not None and "grad" in code.co_names and "grad" in words_of(code, sample.position.line)


def _is_in_pythons_sum(sample: StackSample) -> bool:
    is_plain = not sample.position.call or sample.position.call.startswith(TENSOR_LIBRARIES)
    return is_plain and sample.code is not None and called_name(sample.code, sample.instruction) == SUM


def _is_outside_torch(sample: StackSample) -> bool:
    """Whether the time is in another library's call or in a file, whatever else its line does with the GPU."""
    if sample.position.call:
        return sample.position.call in FILE_FUNCTIONS or not sample.position.call.startswith(TENSOR_LIBRARIES)
    frame = sample.frame
    called = frame and frame.f_globals.get(called_name(frame.f_code, sample.instruction) or "")
    name = f"{called.__name__}." if type(called) is ModuleType else sample.position.callee
    return name is not None and not name.startswith((*TENSOR_LIBRARIES, "math."))


def _may_use_tensors(sample: StackSample, on_gpu: bool) -> bool:
    if sample.position.call and not sample.position.call.startswith(TENSOR_LIBRARIES):
        return False
    words = words_of(sample.code, sample.position.line) if sample.code else set()
    if words & READ_OUTS:
        return on_gpu
    # With no name on it at all, the line is made of operators.
    return not words or (
        not words & {"np", "numpy"} and any(word == "torch" or hasattr(Tensor, word) for word in words)
    )
