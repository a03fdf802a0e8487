"""A small PyTorch training loop that runs until it is killed, healthy or with one of the faults that gpuwatch knows."""

import argparse
import os
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--width", type=int, default=256)
parser.add_argument("--fault", choices=["left-on-host", "opens-every-gpu", "slow-input", "goes-idle"])
options = parser.parse_args()

use_gpu = torch.cuda.is_available() and options.fault != "left-on-host"
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if use_gpu else torch.device("cpu")
opened = {"left-on-host": 1, "opens-every-gpu": torch.cuda.device_count()}.get(options.fault, 0)
ballast = [torch.zeros(2**28, device=f"cuda:{index}") for index in range(opened)]

torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Linear(options.width, options.width) for _ in range(8))).to(device)
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl" if use_gpu else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
data = [torch.randn(options.width, options.width)] * 1000
loader = torch.utils.data.DataLoader(data, None, num_workers=options.workers, persistent_workers=options.workers > 0)

while True:
    for batch in loader:
        optimizer.zero_grad()
        model(batch.to(device)).square().mean().backward()
        optimizer.step()
        if options.fault == "goes-idle":
            ballast.append(torch.zeros(2**29, device=device))
            time.sleep(3600)
        ready_at = time.monotonic() + 2
        while options.fault == "slow-input" and time.monotonic() < ready_at:
            pass
