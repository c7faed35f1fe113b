"""`torch.compile` with our back end, against eager PyTorch."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.calls import counted
from torch import nn
from torch.testing import assert_close

from shapewright.importers.aten.dynamo import pieces
from shapewright.runtime import Executable

pytestmark = pytest.mark.filterwarnings("error:Shapewright leaves")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def compiled(function, **options):
    return torch.compile(function, backend="shapewright", **options)


def assert_same_gradients(ours, theirs):
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])


def test_training_follows_eager_pytorch_in_weights_and_buffers():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten()
    ours = nn.Sequential(*layers, nn.Linear(16, 3))
    theirs, batches = copy.deepcopy(ours), torch.randn(3, 5, 2, 4, 4)
    for module in compiled(ours), theirs:
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for x in batches:
            optimizer.zero_grad()
            module(x).square().mean().backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_passes_may_overlap_repeat_and_be_abandoned(monkeypatch):
    ours, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(3, 4)
    theirs, starts = copy.deepcopy(ours), counted(monkeypatch, pieces.Prepared, "start")
    for module in compiled(ours), theirs:
        module(x)
        loss = module(module(x)).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: x.t().contiguous().clone(), torch.t
        ):
            loss = module(x).sum()
        loss.backward()
    assert_same_gradients(ours, theirs)
    assert len(starts) == 4 + 3  # Those whose frame was gone ran twice.


def test_an_input_may_be_overwritten_where_eager_pytorch_allows_it():
    ours = nn.Linear(4, 2)
    theirs, x = copy.deepcopy(ours), torch.randn(3, 4)
    for function in compiled(lambda x: ours(x * 2)), lambda x: theirs(x * 2):
        result = function(own := x.clone())
        own.zero_()
        result.sum().backward()
    assert_same_gradients(ours, theirs)


@torch.no_grad()
def test_results_follow_parameters_which_are_packed_only_when_they_change(monkeypatch):
    module, x = nn.Linear(130, 140), torch.randn(8, 130)
    fast, repacks = compiled(module), counted(monkeypatch, Executable, "repack")
    changes = [
        lambda: None,
        lambda: module.weight[3, 5].add_(1),
        lambda: module.weight.data.mul_(2),
        lambda: module.load_state_dict(nn.Linear(130, 140).state_dict()),
        lambda: module.bias.data[7].add_(1),
        lambda: setattr(module.weight, "data", torch.randn(140, 130) / 10),
        lambda: module.load_state_dict(nn.Linear(130, 140).state_dict(), assign=True),
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert_close(fast(x), module(x))
    assert len(repacks) == 3


def test_results_follow_a_fused_step_that_changes_few_elements():
    module, x = nn.Linear(300, 200), torch.eye(300)[5:7]
    fast, optimizer = compiled(module), torch.optim.SGD(module.parameters(), 0.1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            assert_close(fast(x), module(x))
        module(x).sum().backward()
        optimizer.step()


def test_the_gradient_has_a_frozen_parameter_as_it_was_in_the_forward_pass():
    weight = nn.Parameter(torch.ones(130, 130), requires_grad=False)

    @compiled
    def decay(x):
        result = x * weight.clone()
        weight.mul_(0.5)
        return result

    x = torch.ones(130, 130, requires_grad=True)
    (decay(x) + decay(x)).sum().backward()
    assert x.grad.unique().tolist() == [1.5]


def test_a_paused_pass_keeps_the_memory_of_a_parameter_that_was_replaced():
    weight = nn.Parameter(torch.ones(130, 130), requires_grad=False)
    fast, x = compiled(lambda x: x * weight), torch.ones(130, 130, requires_grad=True)
    first, memory = fast(x), weakref.ref(weight.untyped_storage())
    weight.data = weight * 2
    second = fast(x)
    gc.collect()
    assert memory() is not None
    (first + second).sum().backward()
    assert x.grad.unique().tolist() == [3]


def test_a_hook_may_give_a_packed_parameter_other_strides():
    layer = nn.Linear(130, 140).requires_grad_(False)
    fast = compiled(lambda x: layer(x).exp().lgamma() @ layer.weight)
    x = torch.ones(2, 130, requires_grad=True)
    with pytest.warns(UserWarning, match="lgamma"):  # So each pass is a graph of its own.
        expected = torch.autograd.grad(fast(x).sum(), x)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.t().contiguous().clone(), torch.t):
        loss = fast(x).sum()
    assert_close(torch.autograd.grad(loss, x), expected)


@torch.no_grad()
def test_modules_that_share_a_graph_have_their_own_weights_and_free_them(monkeypatch):
    modules, x = [nn.Linear(130, 140) for _ in range(2)], torch.randn(8, 130)
    fast, packings = compiled(lambda f, x: f(x)), counted(monkeypatch, pieces, "Watched")
    for number in 0, 1, 0, 1:
        assert_close(fast(modules[number], x), modules[number](x))
    assert len(packings) == 2
    memory = weakref.ref(modules.pop().weight.untyped_storage())
    gc.collect()
    assert memory() is None


def test_symbolic_sizes_compile_once(monkeypatch):
    ours = nn.Linear(6, 6)
    theirs, loads = copy.deepcopy(ours), counted(monkeypatch, pieces.Dispatcher, "_load")

    def attend(layer, x, count):
        return ((layer(x) @ x.mT / count).softmax(-1) @ x)[:, 1:].flatten(0, 1)

    fast = compiled(attend, dynamic=True)
    for batch, length, count in (3, 7, 2), (2, 19, 4), (5, 8, 3):
        x = torch.randn(batch, length, 6)
        results = fast(ours, x, count), attend(theirs, x, count)
        assert_close(*results)
        sum(each.square().mean() for each in results).backward()
        assert_same_gradients(ours, theirs)
    assert len(loads) == 1


def test_strides_aliases_and_writes_are_those_of_eager_pytorch():
    def function(x, stepped, total):
        total += x.sum()
        y = x * 2
        return y, y[:, 1], x.t(), (stepped + 1).t(), x[:0] + 1, x > 0

    x, stepped = torch.randn(4, 3).t(), torch.randn(6, 8)[::2, 1::3]
    totals = torch.ones(()), torch.ones(())
    found, expected = compiled(function)(x, stepped, totals[0]), function(x, stepped, totals[1])
    assert_close(found[:4], expected[:4], check_stride=True)
    assert_close((found[4:], totals[0]), (expected[4:], totals[1]))
    assert found[1].data_ptr() == found[0][:, 1].data_ptr()
    assert found[2].data_ptr() == x.data_ptr()


def test_dense_tensors_cross_without_a_copy():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert pieces.laid_out(x, (0, 2, 3, 1)) is x
    assert pieces.laid_out(x, ()).is_contiguous()


def test_draws_follow_the_seed_and_the_gradient_has_the_same_mask():
    @compiled
    def draw(x):
        plain = torch.rand_like(x), torch.randn(x.shape), torch.full_like(x, 0.3).bernoulli()
        shifted = torch.empty_like(x).uniform_(-1, 0), torch.empty_like(x).normal_(2, 0.5)
        return nn.functional.dropout(x, 0.25), *plain, *shifted

    x = torch.ones(10_000, requires_grad=True)
    torch.manual_seed(1)
    first, second = draw(x), draw(x)
    torch.manual_seed(1)
    assert_close(draw(x), first)
    assert not any(map(torch.equal, first, second))
    moments = torch.stack([torch.stack(torch.var_mean(each)) for each in first])
    expected = torch.tensor(
        [[1 / 3, 1], [1 / 12, 0.5], [1, 0], [0.21, 0.3], [1 / 12, -0.5], [0.25, 2]]
    )
    assert_close(moments, expected, atol=0.04, rtol=0)
    for _ in range(2):
        assert_close(torch.autograd.grad(first[0].sum(), x, retain_graph=True)[0], first[0])


def test_what_we_lack_runs_in_pytorch_with_one_warning():
    ours = nn.Linear(4, 4)
    theirs, x = copy.deepcopy(ours), torch.randn(3, 4)

    def function(layer, x):
        y = (layer(x).exp().lgamma().t() * 2).lgamma()
        torch._dynamo.graph_break()
        return layer(y.t()).sum()

    with pytest.warns(UserWarning, match="leaves this to PyTorch: .*aten.lgamma") as caught:
        compiled(function)(ours, x).backward()
    function(theirs, x).backward()
    assert len(caught) == 1
    assert_same_gradients(ours, theirs)


def test_tensors_on_another_device_run_in_pytorch():
    with pytest.warns(UserWarning, match="tensors on the device meta"):
        near, far = compiled(lambda a, b: (a + 1, b + 1))(torch.ones(2), torch.ones(2).to("meta"))
    assert near.tolist() == [2, 2] and far.is_meta


@torch.no_grad()
def test_threads_follow_pytorchs_setting_and_calls_may_run_at_once(monkeypatch):
    module, xs = nn.Linear(256, 256), torch.randn(4, 200, 256)
    fast, forks = compiled(module), counted(monkeypatch, pieces.Teams, "_run_in_team")
    assert_close(fast(xs[0]), module(xs[0]))
    assert not forks
    try:
        torch.set_num_threads(2)
        assert_close(fast(xs[0]), module(xs[0]))
        assert forks
        with ThreadPoolExecutor(3) as threads:
            assert_close(torch.stack(list(threads.map(torch.no_grad()(fast), xs))), module(xs))
    finally:
        torch.set_num_threads(1)


def test_an_index_out_of_range_and_an_unknown_option_are_errors():
    with torch.inference_mode(), pytest.raises(Exception, match="index 9 is outside a table"):
        compiled(nn.Embedding(4, 2), options={"numerics": "exact"})(torch.tensor([1, 9]))
    with pytest.raises(Exception, match="has no option freezing"):
        compiled(lambda x: x + 1, options={"freezing": True})(torch.ones(1))


@pytest.mark.parametrize(
    "function", [nn.functional.nll_loss, lambda x, ids: x.scatter(1, ids[:, None], 1)]
)
def test_a_negative_class_is_an_error_and_not_the_last_one(function):
    with pytest.raises(Exception, match="index -1 is outside a table"):
        compiled(function)(torch.ones(2, 3), torch.tensor([0, -1]))


def test_pytorchs_own_transformer_in_both_modes():
    ours = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)
    theirs, x, barred = copy.deepcopy(ours), torch.randn(2, 5, 8), torch.arange(10).view(2, 5) > 7
    for module in compiled(ours), theirs:
        (module(x, src_key_padding_mask=barred) * x).sum().backward()
    assert_same_gradients(ours, theirs)
    with torch.no_grad():
        modules = compiled(ours.eval()), theirs.eval()
        assert_close(*(each(x, src_key_padding_mask=barred) for each in modules))
