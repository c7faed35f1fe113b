"""What a network is shown, for each kind of data and target."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

import shapewright as sw
from shapewright.data import Preparation, streams
from shapewright.data.augmentation import KINDS, augmented
from shapewright.data.dataset import prepare, shuffled
from shapewright.data.sources import Reading, open_source

X = np.arange(12.0).reshape(6, 2)


def prepared(path, output, *, shape=(2,), loss=None, held_out=0.0, known=None, **reading):
    plan = sw.resolve(
        f"flatten()\nlinear({np.prod(output)})\nreshape({', '.join(map(str, output))})",
        input_shape=("B", *shape),
        output_shape=("B", *output),
    )
    source = open_source(path, Reading(**reading))
    return prepare(source, plan, loss=loss, held_out=held_out, seed=0, known=known or Preparation())


def archive(folder, **arrays):
    np.savez(folder / "d.npz", **arrays)
    return folder / "d.npz"


def table(folder, text):
    (folder / "d.csv").write_text(text)
    return folder / "d.csv"


@pytest.mark.parametrize(
    ("y", "output", "loss", "classes", "encoded"),
    [
        ([0, 2] * 3, [3], "cross_entropy", "0 1 2", [0, 2]),
        ([10, 2, 1] * 2, [3], "cross_entropy", "1 2 10", [2, 1]),
        ([1.0, 2.0] * 3, [2], "cross_entropy", "1 2", [0, 1]),
        (["pear", "fig"] * 3, [2], "cross_entropy", "fig pear", [1, 0]),
        ([[0, 1], [1, 0]] * 3, [2], "cross_entropy", "", [1, 0]),
        ([[3, -100], [0, 1]] * 3, [2, 4], "cross_entropy", "", [[3, -100], [0, 1]]),
        (["yes", "no"] * 3, [1], "binary_cross_entropy", "no yes", [[1], [0]]),
        ([True, False] * 3, [1], "binary_cross_entropy", "0 1", [[1], [0]]),
        ([[1, 1], [0, 1]] * 3, [2], "binary_cross_entropy", "", [[1, 1], [0, 1]]),
        ([2.5, 7] * 3, [1], "mse", "", [[2.5], [7]]),
    ],
)
def test_the_loss_follows_the_target(tmp_path, y, output, loss, classes, encoded):
    dataset = prepared(archive(tmp_path, features=X, y=y), output)
    (x,), target = dataset.training.batch(np.arange(2))
    assert (dataset.loss, dataset.preparation.classes) == (loss, tuple(classes.split()))
    assert target.tolist() == encoded
    assert x.dtype == np.float32 and x.tolist() == X[:2].tolist()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X, "z": X}, "no array 'y', only 'x' and 'z'"),
        ({"x": X[:5], "y": [0, 1] * 3}, r"x is \[5, 2\], for 6 examples"),
        ({"a": X[:5], "y": X}, r"a is \[5, 2\], for 6 examples"),
        ({"y": X}, "no array for the input 'x'"),
        ({"x": X[:0], "y": []}, "no examples"),
        ({"a": X, "b": X, "y": [0, 1] * 3}, "the inputs are 'x'"),
        ({"x": X.reshape(4, 3), "y": [0, 1] * 2}, r"\[4, 3\] does not fit"),
        ({"x": np.where(X == 3, np.nan, X), "y": [0, 1] * 3}, r"x holds nan at \[1, 1\]"),
        ({"x": X, "y": np.arange(6).astype("datetime64[D]")}, "y holds datetime64"),
        ({"x": X, "y": np.arange(6) * 1j}, "y holds complex128"),
        ({"x": X, "y": ["a"] * 6}, "'y' is 'a' in every example"),
        ({"x": X, "y": [0, 1, 2] * 2}, "has 3 values, '0', '1' and '2', but the network tells 2"),
        ({"x": X, "y": [0, 1, 2] * 2, "classes": ["a", "b"]}, "example 2: '2' is not one of"),
        ({"x": X, "y": np.ones((6, 3))}, r"'y' is \[6, 3\], but"),
    ],
)
def test_a_faulty_archive(tmp_path, arrays, cause):
    with pytest.raises(sw.ShapewrightError, match=cause):
        prepared(archive(tmp_path, **arrays), [2])


@pytest.mark.parametrize(
    ("arrays", "target"),
    [
        ({"pictures": X}, "pictures"),
        ({"x": X, "y": np.arange(6)}, "x"),
        ({"x": X, "y": -X, "weights": np.ones((6, 3))}, None),
        ({"features": X, "y": -X, "version": 3, "scales": np.ones(2)}, None),
    ],
)
def test_an_open_input_takes_its_shape_from_the_array_that_feeds_it(tmp_path, arrays, target):
    path = archive(tmp_path, **arrays)
    assert open_source(path, Reading(target)).input_row() == ("float32", (2,))
    (x,), _ = prepared(path, [2], target=target).training.batch(np.arange(6))
    assert x.tolist() == X.tolist()


def test_statistics_come_from_the_training_rows_alone(tmp_path):
    rows = "".join(f"{i},{i * i},7,{'ab'[i % 2]},{100 * i + 0.5}\n" for i in range(20))
    path = table(tmp_path, ",square,same,side,price\n" + rows)
    dataset = prepared(path, [1], shape=(4,), held_out=0.25, target="price")
    assert sorted([*dataset.training.rows, *dataset.validation.rows]) == list(range(20))
    (x,), target = dataset.training.batch(np.arange(15))
    for scaled in (x[:, 0], target):
        assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=1e-6)
    assert not x[:, 1].any()
    assert x[:, 2:].tolist() == np.eye(2)[dataset.training.rows % 2].tolist()
    assert dataset.notes == [f"column 1 of {path} has no name, so it is left out"]
    assert Preparation.from_json(dataset.preparation.to_json(), "") == dataset.preparation


def test_identifiers_are_refused_until_ignored(tmp_path):
    path = table(tmp_path, "id,a,y\n" + "".join(f"p{i},{i},{i % 2}\n" for i in range(30)))
    with pytest.raises(sw.ShapewrightError, match="'id' is text with 30 different values"):
        prepared(path, [2], target="y")
    assert prepared(path, [2], shape=(1,), target="y", ignored=["ID"]).preparation.shape == (1,)


@pytest.mark.parametrize("imputes", [False, True])
def test_an_empty_column_is_to_be_ignored_and_not_filled_in(tmp_path, imputes):
    path = table(tmp_path, "a,note,y\n1,,0\n2,,1\n")
    with pytest.raises(sw.ShapewrightError, match="--ignore 'note'"):
        prepared(path, [2], target="y", imputes=imputes)


def test_incomplete_rows_and_near_spellings_are_noted(tmp_path):
    path = table(tmp_path, "a,site,y\n1,north,0\nNA,north,1\n3,North,1\n4,,1\n")
    dataset = prepared(path, [2], shape=(3,), target="y", drops_incomplete=True)
    assert len(dataset.training) == 2
    assert "left out 2 incomplete rows" in dataset.notes[0]
    assert "'North' and 'north' are spelled differently" in dataset.notes[1]


def test_gaps_become_zeros_and_only_a_missing_target_drops_a_row(tmp_path):
    rows = "1,u,2024-01-01,0\nNA,,,1\n3,v,2024-01-08,1\n2,v,2024-01-03,\n"
    path = table(tmp_path, "a,site,day,y\n" + rows)
    dataset = prepared(path, [2], shape=(8,), target="y", imputes=True, drops_incomplete=True)
    (x,), _ = dataset.training.batch(np.arange(3))
    assert x[:, :4].tolist() == [[-1, 1, 0, -1], [0, 0, 0, 0], [1, 0, 1, 1]]
    assert not x[1].any()
    assert x[0, 6:].tolist() == x[2, 6:].tolist()  # Both are Mondays.
    saved = Preparation.from_json(dataset.preparation.to_json(), "")
    assert saved == dataset.preparation
    assert np.array_equal(saved.read_table(path)[:3], x)


def test_numbers_that_are_only_names(tmp_path):
    path = table(tmp_path, "zip,y\n01067,5\n1067,7\n01067,7\n")
    made = prepared(path, [2], target="y", categorical=["ZIP", "y"]).preparation
    assert (made.columns[0].values, made.classes) == (("01067", "1067"), ("5", "7"))
    with pytest.warns(match="line 3: '99' in the column 'zip' was not seen in training; in 2 rows"):
        x = made.read_table(table(tmp_path, "zip\n1067\n99\n98\n"))
    assert x.tolist() == [[0, 1], [0, 0], [0, 0]]


def assert_streamed_alike(monkeypatch, make):
    held = make()
    monkeypatch.setattr(streams, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 100)
    streamed, positions = make(), np.array([4, 0, 1, 2])
    assert isinstance(streamed.training.inputs[0], streams.Stream)
    assert (streamed.digest, streamed.loss) == (held.digest, held.loss)
    assert streamed.preparation == held.preparation
    np.testing.assert_equal(streamed.training.batch(positions), held.training.batch(positions))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("y", "output"),
    [
        (np.arange(9) % 3, [3]),
        (np.eye(3)[np.arange(9) % 3], [3]),
        (np.eye(3)[np.arange(9) % 3] + np.eye(9, 3, -5), [3]),
        (np.eye(3)[np.arange(9) % 3] + np.eye(9, 3, -6) * -0.5, [3]),
        (np.arange(18, dtype=np.uint8).reshape(9, 2) % 4, [2, 4]),
    ],
)
def test_an_archive_streams_as_it_is_held(tmp_path, monkeypatch, save, y, output):
    save(path := tmp_path / "d.npz", x=np.arange(54, dtype=">i2").reshape(9, 2, 3), y=y)
    assert_streamed_alike(monkeypatch, lambda: prepared(path, output, shape=(2, 3), held_out=0.2))


def test_a_fault_in_a_streamed_array_has_its_own_place(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 16)
    with pytest.raises(sw.ShapewrightError, match=r"x holds nan at \[4, 1\]"):
        prepared(archive(tmp_path, x=np.where(X == 9, np.nan, X), y=X), [2])
    with pytest.raises(sw.ShapewrightError, match="example 5: '11' is not one of"):
        prepared(archive(tmp_path, x=X, y=X.astype(int)), [2, 11])


def test_pictures_stream_as_they_are_held(tmp_path, monkeypatch):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(8, 5, 7, 3))):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    assert_streamed_alike(
        monkeypatch, lambda: prepared(tmp_path, [2], shape=(3, 4, 4), held_out=0.2)
    )


def test_memory_does_not_grow_with_an_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "available_cores", lambda: 2)  # Each reads a block ahead.
    x = np.ones((1024, 128, 128), np.float32)
    path = archive(tmp_path, x=x)
    tracemalloc.start()
    prepared(path, [128, 128], shape=(128, 128), target="x").training.batch(np.arange(8))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * 2**20 < x.nbytes


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_augmentation_follows_from_its_key(channels):
    pixels = np.random.default_rng(0).integers(256, size=(6, 9, channels), dtype=np.uint8)
    for kind in KINDS:
        varied = [augmented(pixels, [kind], (0, 0, row)) for row in range(12)]
        assert {(each.shape, each.dtype) for each in varied} == {(pixels.shape, pixels.dtype)}
        assert np.array_equal(varied[5], augmented(pixels, [kind], (0, 0, 5)))
        distinct = {each.tobytes() for each in varied}
        flips = {pixels.tobytes(), pixels[:, ::-1].tobytes()}
        assert distinct == flips if kind == "flip" else len(distinct) == 12


def test_further_training_keeps_the_scale_and_the_classes(tmp_path):
    first = prepared(table(tmp_path, "a,b,y\n1,2,u\n3,5,v\n"), [2], target="y").preparation
    dataset = prepared(table(tmp_path, "b,a,y\n5,3,v\n5,3,v\n"), [2], target="y", known=first)
    assert dataset.preparation == first
    (x,), target = dataset.training.batch(np.arange(1))
    assert (x.tolist(), target.tolist()) == ([[1, 1]], [1])


def test_pictures_are_prepared_alike_in_training_and_after(tmp_path):
    generator = np.random.default_rng(0)
    names = ["cat/a.png", "cat/deep/b.JPG", "dog/c.png", "dog/.hidden.png"]
    for size, name in enumerate(names, 5):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (size, 9, 3), np.uint8)).save(tmp_path / name)
    (tmp_path / "dog" / "notes.txt").write_text("")
    dataset = prepared(tmp_path, [2], shape=(3, 4, 4))
    (x,), target = dataset.training.batch(np.arange(3))
    assert (dataset.preparation.classes, target.tolist()) == (("cat", "dog"), [0, 0, 1])
    assert x.std((0, 2, 3)) == pytest.approx([1] * 3, abs=1e-5)
    assert "left out 1 file" in dataset.notes[0]
    saved = Preparation.from_json(dataset.preparation.to_json(), "")
    assert np.array_equal(x, np.concatenate([saved.read_image(tmp_path / n) for n in names[:3]]))

    (tmp_path / "dog" / "broken.png").write_text("not a picture")
    with pytest.raises(sw.ShapewrightError, match=r"broken\.png is not an image"):
        prepared(tmp_path, [2], shape=(3, 4, 4))


def test_each_epoch_has_its_own_order():
    first, second = shuffled(50, 0, 1), shuffled(50, 0, 2)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first.tolist() != second.tolist()


def test_the_split_is_independent_of_data_from_the_same_seed():
    data = np.random.default_rng(0).random(1000)
    assert data[shuffled(1000, 0, 0)[:100]].mean() == pytest.approx(0.5, abs=0.1)


def test_an_archive_need_not_hold_an_optional_input(tmp_path):
    plan = sw.resolve("input(a=[B, 2], b=[B, 2] or 1, c=[B, 2] or 0)\nadd(a, add(b, c))")

    def first_inputs(**arrays):
        source = open_source(archive(tmp_path, y=X / 7, **arrays), Reading())
        dataset = prepare(source, plan, loss="mse", held_out=0, seed=0, known=Preparation())
        return [each[0].tolist() for each in dataset.training.batch(np.arange(1))[0]]

    assert first_inputs(a=X, c=X + 5) == [[0, 1], [1, 1], [5, 6]]
    with pytest.raises(sw.ShapewrightError, match="name each array after its input"):
        first_inputs(b=X)
    with pytest.raises(sw.ShapewrightError):
        first_inputs(a=X[:, 0])


@pytest.mark.parametrize(("colour", "channels"), [("grey", 1), ("red", 3)])
def test_one_grey_picture_does_not_take_the_others_colour(tmp_path, colour, channels):
    (tmp_path / "a").mkdir()
    Image.new("L", (3, 2)).save(tmp_path / "a" / "0.png")
    Image.new("RGB", (5, 5), colour).save(tmp_path / "a" / "1.png")
    assert open_source(tmp_path, Reading()).input_row() == ("float32", [channels, 2, 3])


def test_a_folder_of_splits_is_noted(tmp_path):
    for split in ("train", "val"):
        (tmp_path / split / "cat").mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / split / "cat" / "0.png")
    assert "--validation-data" in open_source(tmp_path, Reading()).notes[0]
    assert not open_source(tmp_path / "train", Reading()).notes


def test_rounding_noise_is_not_a_columns_scale(tmp_path):
    path = table(tmp_path, f"a,b,y\n0.3,1,0\n{0.1 + 0.2},2,1\n")
    assert prepared(path, (2,), target="y").preparation.columns[0].std == 1


@pytest.mark.parametrize(
    ("y", "note"), [(np.arange(30) * 7, "give --loss mse"), (["a", "NA"], "'NA' is a class")]
)
def test_classes_that_are_likely_a_slip_are_noted(tmp_path, y, note):
    (said,) = prepared(archive(tmp_path, x=np.ones((len(y), 2)), y=y), (len(y),)).notes
    assert note in said


def test_an_array_of_objects_is_to_be_converted(tmp_path):
    with pytest.raises(sw.ShapewrightError) as caught:
        open_source(archive(tmp_path, y=np.array(["a"], object)), Reading())
    assert "astype(str)" in caught.value.fix
