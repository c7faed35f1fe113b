"""A digest follows a program's structure, and the cache of machine code follows the digest."""

import numpy as np
import pytest
from support import modules, processes

import shapewright as sw
from shapewright import dims, uir
from shapewright import tensor as t
from shapewright.ir.composites import COMPOSITES
from shapewright.module.digests import digest_of
from shapewright.native import images

X, CLASSES = np.ones((2, 3), np.float32), np.array([0, 1])


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The programs that were compiled, with an empty cache."""
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", str(tmp_path))
    built, build = [], images.build_image
    monkeypatch.setattr(
        images, "build_image", lambda p, *rest, **named: built.append(p) or build(p, *rest, **named)
    )
    return built


def small(function=lambda x, y: x - y, size=3, names="xyz"):
    x, y = (t.placeholder(name, (size, size)) for name in names[:2])
    return modules.module_of([x, y], {names[2]: function(x, y)})


def test_every_difference_changes_the_digest():
    variants = [
        small(),
        small(lambda x, y: y - x),
        small(lambda x, y: x - y.transpose(0, 1)),
        small(lambda x, y: x.flip(0)),
        small(lambda x, y: x.flip(1)),
        small(lambda x, y: x * 0.0),
        small(lambda x, y: x * -0.0),
        small(size=4),
        small(size=dims.symbol("N")),
        small(size=dims.symbol("N", 1, 9)),
        small(names="xwz"),
        small(names="xyw"),
    ]
    assert len({each.digest for each in variants}) == len(variants)
    assert small().digest == variants[0].digest


def test_data_and_source_lines_count():
    text = "%a = buffer 2 [1.0 2.0] dtype=f32 slot=0\n"
    texts = text, text.replace("2.0", "3.0"), f"\n{text}"
    assert len({digest_of(uir.parse(each)) for each in texts}) == 3


def test_another_process_finds_the_same_digest():
    code = """
    import shapewright as sw
    from shapewright.module.digests import digest_of
    source = "conv1d(4, 3, stride=2)\\ntranspose(1, 2)\\nlstm(3)"
    print(digest_of(sw.resolve(source, input_shape=("B", 2, "T")).lower()))
    """
    first, second = (processes.start(code, "", PYTHONHASHSEED=seed) for seed in "12")
    assert processes.output_of(first) == processes.output_of(second)


def test_an_edited_optimizer_gets_code_of_its_own(builds):
    plan = sw.resolve("linear(2)", input_shape=("B", 3))

    def change_with(scale):
        class Scaled(sw.Adam):
            def descend(self, parameter, gradient, new, factors):
                return parameter + scale

        trainer = sw.Trainer(plan, optimizer=Scaled(), seed=0, threads=1)
        before = trainer.state_dict()["nodes.n_n0.bias"]
        trainer.step(X, CLASSES)
        return (trainer.state_dict()["nodes.n_n0.bias"] - before).round(3).tolist()

    assert [change_with(scale) for scale in (1.0, 2.0, 1.0)] == [[1, 1], [2, 2], [1, 1]]
    assert len(builds) == 2


def test_each_setting_of_our_optimizers_gets_code_of_its_own(builds):
    plan = sw.resolve("linear(2)", input_shape=("B", 3))
    variants = [{}, {"clip_norm": 1}, {"clip_value": 1}, {"optimizer": sw.AdamW(betas=(0.5, 0.9))}]
    for options in *variants, {"optimizer": sw.AdamW(lr=0.5)}:
        sw.Trainer(plan, seed=0, threads=1, **options).step(X, CLASSES)
    assert len(builds) == len(variants)


def test_each_loss_gets_code_of_its_own(builds):
    plan, target = sw.resolve("linear(3)", input_shape=("B", 3)), X + 5
    for loss, power in ("l1", 1), ("mse", 2), ("l1", 1):
        found = sw.Trainer(plan, loss, seed=0, threads=1).evaluate(X, target)
        assert found.loss == pytest.approx((abs(found.output - target) ** power).mean())
    assert len(builds) == 2


def test_a_users_operator_is_cached_by_what_it_computes(builds):
    def result_with(scale):
        @sw.declare("scaled", shape="x[B, D] -> out[B, D]", summary="Scales.")
        def scaled(args, x):
            return x * scale

        registry = sw.Registry.builtins()
        registry.add(scaled)
        plan = sw.resolve("scaled()", input_shape=("B", 3), registry=registry)
        return sw.compile(plan, threads=1)(X)[0, 0]

    assert [result_with(scale) for scale in (2.0, 3.0, 2.0)] == [2, 3, 2]
    assert len(builds) == 2


def test_a_users_composite_is_never_cached_and_is_saved_expanded(builds, tmp_path):
    for scale in 2.0, 3.0:

        @t.composite()
        def stretched(x: t.Tensor) -> t.Tensor:
            return x * scale  # noqa: B023

        try:
            x = t.placeholder("x", (2, 3))
            model = sw.compile(modules.module_of([x], {"y": stretched(x)}), threads=1)
            model.save(tmp_path / "net.safetensors")
        finally:
            del COMPOSITES["stretched"]
        assert model(X)[0, 0] == sw.load(tmp_path / "net.safetensors")(X)[0, 0] == scale
