"""The speed-up that the compiler's plans allow on many cores. It is a model: nothing is timed."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import shapewright as sw
from benchmarks import report
from shapewright.compiler import Options
from shapewright.compiler.scaling import model_scaling
from shapewright.generation import LanguageModel
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.native.decoder import page_for, step_sizes
from shapewright.native.varying import Varying
from shapewright.runtime import TARGETS

CORES = (2, 16, 64)

Workload = tuple[Program, Mapping[str, str]]


def bound(name: str, **sizes: int) -> Workload:
    plan = sw.zoo(name)
    return plan.bind(**(dict(plan.profile().sizes) | sizes)).lower(), {}


def decoding_step(name: str) -> Workload:
    """As `Model.generate` compiles it: for any length, and tuned for one token after 512."""
    module = sw.zoo(name).to_module()
    model = LanguageModel.of(module, page_for(TARGETS["avx2"]))
    varying = step_sizes(model, model.step, Varying.of(module))
    return bind(model.step.program, varying.forms), model.step.states


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "ResNet-50, one picture": lambda: bound("resnet50", B=1),
    "MiniLM, 128 tokens": lambda: bound("minilm", B=1, T=128),
    "SmolLM2-135M, one decoding step": lambda: decoding_step("smollm2_135m"),
}


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--target", choices=TARGETS, default="avx2")
    arguments = parser.parse_args()
    options = Options(TARGETS[arguments.target], Numerics.FAST, threads=1)
    rows = [["Modelled speed-up", *(f"{cores} cores" for cores in CORES)]]
    for name, workload in WORKLOADS.items():
        program, in_place = workload()
        models = (model_scaling(program, options, cores, in_place) for cores in CORES)
        rows.append([name, *(f"{each.speed_up:.1f}" for each in models)])
    text = (
        f"{report.table(rows)}\n\nModelled for the `{arguments.target}` target, and not measured."
    )
    print(text)
    if arguments.write:
        report.rewrite_page("scaling", text)


if __name__ == "__main__":
    main()
