"""The operators around scikit-learn's perceptrons, against ONNX Runtime."""

import numpy as np
import pytest
from support.extent import costly
from support.onnx_nodes import Constant, assert_node_agrees, run_node
from support.seeded import normal

from shapewright import ShapewrightError

ML = {"domain": "ai.onnx.ml"}


@pytest.mark.parametrize(("dtype", "count"), [("f4", 3), costly("f8", 1), costly("i8", 3)])
def test_a_scaler_gives_float32(dtype, count):
    x, offset, scale = (normal(2, 3) * 9).astype(dtype), [0.5, -1.0, 2.0], [3.0, 0.1, -2.0]
    assert_node_agrees(
        "Scaler", x, offset=offset[:count], scale=scale[:count], **ML, also=[[x[:1]]]
    )


def test_labels_and_columns_are_picked_from_the_last_axis():
    labels, picked = Constant([7, 3, 5], np.int32), np.int64([[2], [0]])
    assert_node_agrees("ArrayFeatureExtractor", labels, picked, **ML, also=[[picked[:1]]])
    assert_node_agrees("ArrayFeatureExtractor", normal(2, 4, 3), Constant([2, 0]), **ML)
    with pytest.raises(ShapewrightError):
        run_node("ArrayFeatureExtractor", labels, np.int64([3]), **ML)
