"""One rank of a job that trains a model under DDP on PyTorch, on convolt and fused, and compares the three."""

import copy
import os
import sys

import torch
from support import assert_close, served
from torch import distributed, nn

import convolt.torch


def train(net, batches):
    parallel = nn.parallel.DistributedDataParallel(net)
    optimiser = torch.optim.SGD(parallel.parameters(), lr=0.1)
    for batch in batches:
        optimiser.zero_grad()
        parallel(batch).square().mean().backward()
        optimiser.step()
    return torch.cat([value.flatten().float() for value in net.state_dict().values()])


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo")
    rank, on_gpu = distributed.get_rank(), sys.argv[1] == "cuda"
    device = torch.device("cuda", rank % torch.cuda.device_count()) if on_gpu else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(rank)
    shared = nn.SyncBatchNorm(8) if on_gpu else nn.BatchNorm2d(8)  # PyTorch synchronises on GPUs alone
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 8, 3, groups=8), shared)
    net, batches = net.to(device, memory_format=torch.channels_last), torch.randn(3, 4, 3, 8, 8, device=device)
    want = train(copy.deepcopy(net), batches)
    with served():
        for model in copy.deepcopy(net), convolt.torch.fuse(net):
            assert_close(train(model, batches), want)
    distributed.destroy_process_group()
    print(f"rank {rank} agrees")


if __name__ == "__main__":
    main()
