"""Two ranks, each with half of a batch, train as one process does with all of it."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch
from support.torch_networks import built, sample
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

RANKS = 2


def train(module, x):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        module(x).square().mean().backward()
        optimizer.step()


def run_rank(rank, folder):
    distributed.init_process_group(
        "gloo",
        (folder / "store").as_uri(),
        timeout=timedelta(seconds=120),
        world_size=RANKS,
        rank=rank,
    )
    # The ranks start apart, so they agree only if rank 0's state is broadcast.
    module = built("transformer", initialization_seed=rank, checkpoint=True)
    train(DistributedDataParallel(module), sample("transformer", 4).chunk(RANKS)[rank])
    torch.save(module.state_dict(), folder / f"{rank}.pt")

    sharded, mesh = built("transformer", checkpoint=True), init_device_mesh("cpu", (RANKS,))
    fully_shard(sharded["n4"], mesh=mesh)
    train(fully_shard(sharded, mesh=mesh), sample("transformer", 4).chunk(RANKS)[rank])
    assert len(sharded.param_groups()) == 2
    whole = {key: value.full_tensor() for key, value in sharded.state_dict().items()}
    torch.save(whole, folder / f"sharded-{rank}.pt")
    distributed.destroy_process_group()


def test_data_parallel_and_fully_sharded(tmp_path):
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment)
        for rank in range(RANKS)
    ]
    try:
        assert [each.wait(300) for each in ranks] == [0] * RANKS
    finally:
        for each in ranks:
            each.kill()
    alone = built("transformer")
    train(alone, sample("transformer", 4))
    for name in ("0", "1", "sharded-0", "sharded-1"):
        torch.testing.assert_close(torch.load(tmp_path / f"{name}.pt"), alone.state_dict())


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), Path(sys.argv[2]))
