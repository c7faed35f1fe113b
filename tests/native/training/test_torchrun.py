"""Two ranks under torchrun, on the loopback interface. Run as a script, this file is a rank."""

import sys

import numpy as np

import shapewright as sw

SOURCE = """
linear(8, name="body")
batch_norm(name="body_norm")
dropout(0.5, name="body_dropout")
linear(8, name="neck")
tanh()
linear(3, name="head")
"""


def focal_loss(logits, target):
    is_right = sw.tensor.equal(sw.tensor.arange(3), target["class"][:, None])
    chance = sw.tensor.where(is_right, sw.tensor.softmax(logits, axis=-1), 0).sum(-1)
    return (-((1 - chance) ** 2) * chance.log() * target["weight"]).mean()


def trained(rows, parts, **options):
    """The state after some updates, each from these rows of a batch, given in so many parts."""
    plan, rng = sw.resolve(SOURCE, input_shape=("B", 5)), np.random.default_rng(0)
    options |= {"seed": 0, "threads": 1, "freeze": "body*", "clip_norm": 0.2, "accumulate": parts}
    trainer = sw.Trainer(plan, focal_loss, sw.SGD(0.5, momentum=0.9), **options)
    for _ in range(4):
        x, classes = rng.standard_normal((16, 5), np.float32), rng.integers(3, size=16)
        for part in np.split(np.arange(16)[rows], parts):
            trainer.step(x[part], {"class": classes[part], "weight": abs(x[part, 0])})
    return trainer.state_dict()


def test_two_ranks_match_one_with_a_callable_loss_and_frozen_layers(tmp_path):
    from support.processes import on_two_ranks

    on_two_ranks(__file__, str(tmp_path))
    alone = trained(slice(None), 1)
    for name in "0-1", "1-1", "0-2", "1-2":
        with np.load(tmp_path / f"{name}.npz") as found:
            for key, array in alone.items():
                np.testing.assert_allclose(found[key], array, rtol=1e-5, atol=1e-6, err_msg=key)


if __name__ == "__main__":
    import torch.distributed

    def average(flat):
        torch.distributed.all_reduce(torch.from_numpy(flat))
        flat /= 2

    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    for parts in 1, 2:
        state = trained(slice(rank, None, 2), parts, reduce_gradients=average, rank=rank)
        np.savez(f"{sys.argv[1]}/{rank}-{parts}.npz", **state)
    torch.distributed.destroy_process_group()
