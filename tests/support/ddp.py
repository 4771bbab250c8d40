"""A job of two gloo ranks. As a script, it takes the name of what is wrong with rank 1."""

import os
import signal
import sys
import time

import torch
import torch.distributed.nn.functional  # imported after the group is made, its default arguments would hold it for good
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tests.support.training import Net, Rows, train


def job(trouble, steps=50):
    torch.set_num_threads(1)
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    mine = trouble if distributed.get_rank() == 1 or trouble == "starved" else None
    torch.manual_seed(0)
    model = DistributedDataParallel(Net(0.07 if mine == "compute" else 0.03))
    train_loader = DataLoader(Rows(4 * steps, 0.01 if mine in ("data", "starved") else 0.0), batch_size=4)
    after_step = (lambda: time.sleep(0.04)) if mine == "logging" else None
    train(train_loader, model, after_step=after_step)
    if trouble in ("killed", "raises"):
        train(train_loader, model, epochs=2)
        if mine == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif mine:
            raise KeyError("label")
        train(train_loader, model)
    if distributed.get_rank() == 0:
        print([parameter.tolist() for parameter in model.parameters()])
    # Gloo's threads need the GIL to free the last exchange, and abort if Python exits first. They are joined when the
    # group's last holder lets go, and only this call, not the model, frees the GIL meanwhile.
    del model
    distributed.destroy_process_group()


if __name__ == "__main__":
    job(sys.argv[1], *map(int, sys.argv[2:]))
