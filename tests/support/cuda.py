"""Stand-ins for CUDA: tensors that say they are on it, and a stream whose clock runs behind the host's."""

import time

import torch


class OnCuda(torch.Tensor):
    """Computes on the CPU, so a model made of these really trains."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device = torch.device("cuda", 0)
    is_cuda = True


class OnSecondCuda(OnCuda):
    device = torch.device("cuda", 1)


def to_cuda(module, kind=OnCuda):
    for part in module.modules():
        for name, parameter in part._parameters.items():
            if parameter is not None:
                part._parameters[name] = torch.Tensor._make_subclass(kind, parameter.data, True)
    return module


class Stream:
    """Work is queued and done later. It is also the event source that the idle timer is given."""

    def __init__(self, clock=time.perf_counter):
        self.clock = clock
        self.busy_until = 0.0
        self.events_made = 0
        self.records = 0
        self.capturing = False

    def launch(self, seconds):
        self.busy_until = self.done_at() + seconds

    def done_at(self):
        return max(self.busy_until, self.clock())

    def synchronize(self):
        time.sleep(max(0.0, self.busy_until - self.clock()))

    def query(self):
        return self.clock() >= self.busy_until

    def stream(self, index):
        return None if self.capturing else self

    def event(self):
        self.events_made += 1
        return Event(self)

    def uuids(self):
        return []


class Event:
    def __init__(self, stream):
        self._stream = stream

    def record(self, stream):
        assert not stream.capturing
        stream.records += 1
        self.at = stream.done_at()

    def query(self):
        assert not self._stream.capturing
        return self._stream.clock() >= self.at

    def elapsed_time(self, later):
        if not (self.query() and later.query()):
            raise RuntimeError("CUDA error: device not ready")
        return 1000 * (later.at - self.at)
