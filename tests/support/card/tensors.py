"""Tensors on a card. Each operation is a launch, whose length comes from its arithmetic and its bytes.

Small operations are really computed, so small models learn. Large ones give zeros, since computing them would keep the
host as busy as the card.
"""

import contextlib
import mmap
import re

import torch
from torch.utils.flop_counter import flop_registry

from tests.support.card import streams

aten = torch.ops.aten
LARGE = 20_000  # elements
KERNEL_S, COPY_BYTES_PER_S = 4e-6, 8e9
# Their result's shape or value depends on the data, so the host has to wait for it.
WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim, aten.equal}
NO_KERNEL = {aten.empty_like, aten.new_empty, aten.new_empty_strided, aten._unsafe_view, aten.record_stream}
NO_KERNEL |= {aten.transpose_, aten.squeeze_, aten.unsqueeze_, aten.t_}  # which change only a shape, in place
NEED_ONE_DEVICE = {aten.addmm, aten.mm, aten.convolution, aten.embedding, aten.nll_loss_forward, aten.mse_loss}
FRACTION = r"-?\d+(\.\d+(e-?\d+)?|e-?\d+)"  # such as a learning rate, which changes no shape
_plans = {}
_growing = {}  # by operation: the small arguments that gave a large result


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_cpu = torch.device("cuda", 0), True, False

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return _run(cls, operation, args, kwargs or {})

    def get_device(self):
        return self.device.index

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")

    def __repr__(self):
        return f"{repr(self.detach().cpu())[:-1]}, device='{self.device}')"

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else repr(self)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self))
        return memo.setdefault(id(self), copy)


class OnSecondCard(OnCard):
    device = torch.device("cuda", 1)


KINDS = (OnCard, OnSecondCard)


def _each(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    return type(value)(_each(function, each) for each in value) if type(value) in (list, tuple) else value


def _as(kind, tensor):
    return tensor if type(tensor) is kind else torch.Tensor._make_subclass(kind, tensor)


def _run(kind, operation, args, kwargs):
    name, index = operation.overloadpacket, kind.device.index
    if "device" in kwargs:
        kwargs = kwargs | {"device": "cpu"}
    if operation.is_view or name in NO_KERNEL:
        result = None if name is aten.record_stream else operation(*args, **kwargs)
        return _each(lambda each: _held(_as(kind, each), args[0] if operation.is_view else None), result)
    inputs = []
    shapes = _each(lambda each: inputs.append(each) or (each.shape, each.dtype), (*args, *kwargs.values()))
    if name in NEED_ONE_DEVICE and torch._C._current_graph_task_id() < 0:
        _check_devices(inputs)
    is_masked = name is aten.index and any(each.dtype == torch.bool for each in inputs[1:])
    is_large = max(each.numel() for each in inputs) > LARGE or (name in _growing and str(shapes) in _growing[name])
    if name in WAITS or is_masked or not is_large:
        result = operation(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.numel() > LARGE:
            _growing.setdefault(name, set()).add(str(shapes))
        seconds = KERNEL_S + _arithmetic(name, args, kwargs, result) / streams.cards.flops
    else:
        result, seconds = _skipped(operation, args, kwargs, inputs, re.sub(FRACTION, "", str(shapes)))
    streams.cards.launch(seconds / (3 if torch.is_autocast_enabled() else 1), index, name)
    if name in WAITS or is_masked:
        streams.cards.stream(index).synchronize()
    return _each(lambda each: _held(_as(kind, each)), result)


def _held(tensor, base=None):
    if streams.cards.memory_bytes and isinstance(tensor, OnCard) and "allocation" not in vars(tensor):
        tensor.allocation = streams.Allocation(tensor.nbytes) if base is None else vars(base).get("allocation")
    return tensor


def _check_devices(inputs):
    devices = list(dict.fromkeys(str(each.device) for each in inputs if each.ndim))
    if len(devices) > 1:
        found = f"found at least two devices, {devices[0]} and {devices[1]}!"
        raise RuntimeError(f"Expected all tensors to be on the same device, but {found}")


def _arithmetic(name, args, kwargs, result):
    if name in (aten.mkldnn_rnn_layer, aten.mkldnn_rnn_layer_backward):
        rows = args[0].numel() // args[0].shape[-1]
        return 2 * rows * (args[1].numel() + args[2].numel()) * (1 if name is aten.mkldnn_rnn_layer else 2)
    return flop_registry[name](*args, **kwargs, out_val=result) if name in flop_registry else 0


def _skipped(operation, args, kwargs, inputs, shapes):
    if (operation, shapes) not in _plans:
        result, outputs = _shape_of_result(operation, args, kwargs), []
        _each(outputs.append, result)
        moved_bytes = sum(each.nbytes for each in (*inputs, *outputs))
        arithmetic = _arithmetic(operation.overloadpacket, args, kwargs, result)
        zeros = None if operation._schema.is_mutable else _each(_zeros_like, result)
        _plans[operation, shapes] = (zeros, result is None, arithmetic, moved_bytes)
    zeros, gives_nothing, arithmetic, moved_bytes = _plans[operation, shapes]
    result = None if gives_nothing else args[0] if zeros is None else _each(_fresh, zeros)
    return result, KERNEL_S + max(arithmetic / streams.cards.flops, moved_bytes / streams.cards.bytes_per_s)


def _shape_of_result(operation, args, kwargs):
    def on_meta(each):
        return torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")

    with contextlib.suppress(NotImplementedError):
        options = {name: "meta" if name == "device" else _each(on_meta, each) for name, each in kwargs.items()}
        return operation(*_each(on_meta, args), **options)
    return operation(*args, **kwargs)


def _zeros_like(tensor):
    """On pages that are never written, and so take no memory."""
    if tensor.numel() <= LARGE:
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    strides = torch.empty_like(tensor, device="meta").stride()
    pages = mmap.mmap(-1, tensor.nbytes, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=tensor.dtype).as_strided(tensor.shape, strides)


def _fresh(zeros):
    return zeros.detach() if zeros.numel() > LARGE else zeros.clone()


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, kind, non_blocking):
        context.source = type(tensor) if isinstance(tensor, OnCard) else torch.Tensor
        cards, is_upload = streams.cards, context.source is torch.Tensor
        index = (kind if is_upload else context.source).device.index
        with torch._C._DisableTorchDispatch():
            shared = tensor.numel() > LARGE and not is_upload  # large tensors on a card are never written
            copy = torch.Tensor._make_subclass(kind, tensor.detach() if shared else tensor.detach().clone())
        cards.launch(KERNEL_S + copy.nbytes / COPY_BYTES_PER_S, index, "copy")
        if not (is_upload and non_blocking) and not cards.capturing:
            cards.stream(index).synchronize()
        return _held(copy)

    @staticmethod
    def backward(context, gradient):
        return Copy.apply(gradient, context.source, False), None, None
