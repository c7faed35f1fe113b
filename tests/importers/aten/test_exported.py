"""`from_torch` and .pt2 files."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.cli import run
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import shapewright as sw
from shapewright.ir.nodes import Op, post_order


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.conv, self.norm = nn.Conv1d(8, 8, 3, padding=1), nn.LayerNorm(8)
        self.head.weight = self.table.weight

    def forward(self, ids, *, mask, scale=1):
        x = self.norm(self.conv(self.table(ids).mT).relu_().mT)[:, None]
        x = nn.functional.scaled_dot_product_attention(x, x, x, mask[:, None, None])[:, 0]
        return {"logits": self.head(x) * scale, "more": (x[:, 0], None)}


def tagger_inputs(batch, length):
    return torch.randint(11, (batch, length)), torch.rand(batch, length) < 0.8


@pytest.fixture(scope="module")
def tagger():
    module, (ids, mask) = Tagger().eval().requires_grad_(False), tagger_inputs(3, 5)
    free = {0: Dim("batch"), 1: Dim("length", max=40)}
    shapes = {"ids": free, "mask": free, "scale": None}
    program = torch.export.export(module, (ids,), {"mask": mask, "scale": 2}, dynamic_shapes=shapes)
    return module, program, sw.from_torch(program)


def test_where_takes_a_number_on_either_side():
    module = Function(lambda x: torch.where(x > 0, x, -3) + torch.where(x < 0, 2, x))
    x = torch.tensor([-1.5, 0, 4])
    assert_close(torch.from_numpy(sw.from_torch(module, (x,))(x)), module(x))


def test_one_compilation_serves_every_size(tagger):
    module, _, model = tagger
    for sizes in (3, 5), (1, 1), (2, 33):
        ids, mask = tagger_inputs(*sizes)
        found, expected = model(ids, mask=mask), module(ids, mask=mask, scale=2)
        assert list(found) == ["logits", "more.0"]
        assert_close(torch.from_numpy(found["logits"]), expected["logits"], atol=1e-4, rtol=1e-5)
    assert model.compilations == 1
    with pytest.raises(sw.ShapewrightError, match="40"):
        model(*tagger_inputs(1, 41))


def test_layers_stay_whole_and_weights_are_named_copies(tagger):
    module, _, model = tagger
    nodes = post_order(model.module.program.roots)
    composites = {node.attrs["name"] for node in nodes if node.op is Op.COMPOSITE}
    assert composites >= {"attention", "conv", "layer_norm", "linear"}
    assert len(model.stored_state) == len(list(module.parameters()))
    assert not np.shares_memory(model.stored_state["conv.weight"], module.conv.weight.numpy())


def test_a_pt2_file_is_saved_as_a_model_that_needs_no_pytorch(tagger, tmp_path):
    _, program, model = tagger
    torch.export.save(program, tmp_path / "net.pt2")
    sw.load(tmp_path / "net.pt2").save(tmp_path / "net.safetensors")
    script = (
        "import sys; sys.modules['torch'] = None; import shapewright as sw;"
        "model = sw.load('net.safetensors', hints={'ids_0': 3, 'ids_1': 5});"
        "print(model([[1, 2]], [[True, True]])['logits'].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(model([[1, 2]], [[True, True]])["logits"].tolist())


def test_the_commands_take_a_pt2_file(tagger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, program, model), (ids, mask) = tagger, tagger_inputs(2, 4)
    torch.export.save(program, "net.pt2")
    np.savez("x.npz", ids=ids.numpy(), mask=mask.numpy())
    assert "name=attention" in run("inspect", "net.pt2").out
    assert run("run", "net.pt2", "x.npz", "-o", "y.npz").status == 0
    np.testing.assert_array_equal(np.load("y.npz")["logits"], model(ids, mask)["logits"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, bias=False),
        lambda: nn.RNN(3, 4),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_recurrent_layers_are_scans(make):
    module, x = make().requires_grad_(False), torch.randn(2, 5, 3)
    model = sw.from_torch(module, (x,))
    assert any(node.op is Op.SCAN for node in post_order(model.module.program.roots))
    found = list(map(torch.from_numpy, model(x).values()))
    assert_close(found, torch.utils._pytree.tree_leaves(module(x)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, batch_first=True, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, batch_first=True),
        lambda: Function(lambda x: nn.functional.max_pool1d(x.mT, 3, 2, 1)),
        lambda: Function(lambda x: nn.functional.interpolate(x.mT, size=22)),
        lambda: Function(lambda x: nn.functional.interpolate(x.mT, None, 0.75, "linear")),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_length_stays_free(make):
    module = make().requires_grad_(False)
    model = sw.from_torch(module, (torch.ones(2, 9, 3),), dynamic_shapes=({1: Dim.AUTO},))
    for x in torch.randn(2, 5, 3), torch.randn(2, 26, 3):
        found, expected = map(torch.utils._pytree.tree_leaves, (model(x), module(x)))
        assert_close(list(map(torch.from_numpy, found)), expected)


@pytest.mark.parametrize("free", [None, ({2: Dim.AUTO},)])
@pytest.mark.parametrize(
    ("mode", "scale"), [("nearest", 1.25), ("nearest", 2.25), ("bilinear", 1.25)]
)
def test_a_scale_that_is_too_small_to_add_a_cell(mode, scale, free):
    module = Function(lambda x: nn.functional.interpolate(x, None, scale, mode))
    x = torch.randn(1, 2, 8, 3)
    model = sw.from_torch(module, (x,), dynamic_shapes=free)
    for each in (x, x[:, :, :3].contiguous()) if free else (x,):
        assert_close(torch.from_numpy(model(each)), module(each))


def test_padding_may_shift_a_whole_axis_out():
    module = Function(lambda x: nn.functional.pad(x, (1, -1), value=7))
    model = sw.from_torch(module, (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
    assert [model(x).tolist() for x in ([1.0], [1.0, 2.0])] == [[7], [7, 1]]


def test_one_tensor_may_be_the_example_of_several_inputs():
    class Blend(nn.Module):
        def forward(self, a, b, *, c):
            return a * 4 + b * 2 + c

    x, shapes = torch.ones(3), torch.export.ShapesCollection()
    shapes[x] = {0: Dim("length")}
    model = sw.from_torch(Blend(), (x, x), {"c": x}, dynamic_shapes=shapes)
    a, b, c = torch.eye(4)[:3]
    assert model(a, b, c=c).tolist() == [4, 2, 1, 0]


def test_an_axis_may_be_a_multiple():
    module = Function(lambda x: x.reshape(-1, 4).sum(1))
    model = sw.from_torch(module, (torch.ones(12),), dynamic_shapes=({0: 4 * Dim("rows")},))
    assert model(torch.ones(20)).tolist() == [4] * 5
    with pytest.raises(sw.ShapewrightError, match="E_RUNTIME"):
        model(torch.ones(21))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Function(lambda x: x.lgamma().lgamma().digamma()), "aten.lgamma, 2 times\n.*aten.digamma"),
        (Function(lambda x: x[x > 0]), "aten.index"),
        (nn.BatchNorm1d(3), "changes running_mean.* in place"),
        (nn.ReLU(inplace=True), "a copy of the input"),
        (nn.Dropout(), "draws random numbers"),
        (torch.sin, "takes an nn.Module"),
    ],
)
def test_refusals_name_the_cause(module, message):
    with pytest.raises(sw.ShapewrightError, match=message):
        sw.from_torch(module, (torch.ones(2, 3),))


def test_a_file_that_is_no_exported_program_is_refused(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "state.pt2")
    (tmp_path / "text.pt2").write_text("linear(4)")
    for name in "state", "text", "absent":
        with pytest.raises(sw.ShapewrightError, match=f"E_FILE.*{name}"):
            sw.load(tmp_path / f"{name}.pt2")


@pytest.mark.parametrize(
    ("function", "taken", "refused"),
    [
        (lambda x: x + (1 if x.shape[0] % 2 else 2), 8, 7),
        (lambda x: x + (1 if x.shape[0] != 4 else 2), 3, 4),
        (lambda x: x + (1 if x.shape[0] / 4 > 1.2 else 2), 6, 4),
        (lambda x: x.tensor_split(2)[0] + 1, 10, 9),
    ],
)
def test_sizes_that_would_take_another_branch_are_refused(function, taken, refused):
    model = sw.from_torch(Function(function), (torch.ones(6),), dynamic_shapes=({0: Dim.AUTO},))
    assert model(torch.ones(taken)).tolist() == function(torch.ones(taken)).tolist()
    with pytest.raises(sw.ShapewrightError, match="E_RUNTIME"):
        model(torch.ones(refused))


@torch.no_grad()
def test_a_circular_convolution_takes_any_batch_and_length():
    module, free = nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular"), Dim.AUTO
    model = sw.from_torch(module, (torch.ones(2, 2, 6),), dynamic_shapes=({0: free, 2: free},))
    for x in torch.randn(1, 2, 5), torch.randn(17, 2, 9):
        assert_close(torch.from_numpy(model(x)), module(x))


def test_one_hot_checks_its_classes():
    module, x = Function(lambda x: nn.functional.one_hot(x, 4)), torch.tensor([[1, 3], [0, 1]])
    model = sw.from_torch(module, (x,))
    assert_close(torch.from_numpy(model(x)), module(x))
    for stray in x + 1, x - 1:
        with pytest.raises(sw.ShapewrightError, match="E_RUNTIME"):
            model(stray)
