"""ONNX's own tests of its operators, and the manual's list of what is not supported."""

import onnx
import pytest
from support.extent import some_of
from support.manual import DOCS
from support.onnx_nodes import check_node_test, node_tests
from support.snapshots import assert_matches

import shapewright as sw
from shapewright.importers.onnx.reference import support_text
from shapewright.importers.onnx.table import NEWEST_OPSET

RANDOM = ("bernoulli", "training_dropout", "random")


def has_plain_ports(test):
    types = (
        port.type.tensor_type.elem_type
        for port in (*test.model.graph.input, *test.model.graph.output)
    )
    return all(
        each
        and onnx.helper.tensor_dtype_to_np_dtype(each).isbuiltin == 1
        and each != onnx.TensorProto.STRING
        for each in types
    )


def test_node_tests_pass_or_are_refused():
    """One test, since listing them takes seconds that every worker would spend."""
    names = [
        name
        for name, test in sorted(node_tests().items())
        if has_plain_ports(test) and not any(word in name for word in RANDOM)
    ]
    chosen, refused, wrong = some_of(names, 60), [], []
    for name in chosen:
        try:
            check_node_test(node_tests()[name])
        except sw.ShapewrightError as error:
            (refused if error.code == "E_UNSUPPORTED" else wrong).append((name, str(error)))
        except AssertionError as error:
            wrong.append((name, str(error)))
    assert wrong == []
    assert len(refused) <= 0.08 * len(chosen), refused


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < NEWEST_OPSET, reason="onnx is too old")
def test_the_manual_lists_what_is_not_supported():
    page = DOCS / "onnx.md"
    introduction, heading, _ = page.read_text("utf-8").partition("## Operators\n\n")
    assert_matches(page, introduction + heading + support_text())
