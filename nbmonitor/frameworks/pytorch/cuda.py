"""The only calls that we make to CUDA. None of them waits for the GPU or creates a context."""

from __future__ import annotations

from typing import Any

import torch


class TorchCuda:
    def stream(self, index: int) -> Any:
        """The stream that work for that device goes to, or None where touching it could do harm."""
        cuda = torch.cuda
        if not cuda.is_initialized():
            return None
        # Asking about capture uses the current device, which for a model on cuda:1 may have no context.
        # Capture makes its own device the current one, so there is none to ask about in that case.
        has_context = vars(torch._C)["_cuda_hasPrimaryContext"]  # only in builds with CUDA
        if has_context(cuda.current_device()) and cuda.is_current_stream_capturing():
            return None
        return cuda.current_stream(index)

    def event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)

    def uuids(self) -> list[str]:
        devices = (torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count()))
        return [str(device.uuid) for device in devices if hasattr(device, "uuid")]
