import tracemalloc

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader

from netron_export import ExportError
from netron_export.samples import samples
from netron_export.samples.files import sample_files
from netron_export.samples.inputs import Input

X = [Input(["x"], np.float32, [-1, 3])]
PAIR = [Input(["ids"], np.int64, [-1, -1]), Input(["mask"], np.int64, [-1, -1])]
ROWS = np.arange(12, dtype=np.float32).reshape(4, 1, 3)
IDS = np.ones((1, 5), np.int64)


def read(data):
    return [sample["x"].tolist() for sample in samples(data, X)]


def line(data, inputs=X):
    with pytest.raises(ExportError) as caught:
        list(samples(data, inputs))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "data", [ROWS, ROWS[:, 0], {"x": ROWS}, list(ROWS), ROWS.tolist(), [(row,) for row in ROWS], ROWS.astype(int)]
)
def test_data_in_memory_is_read_in_every_form(data):
    assert read(data) == ROWS.tolist()
    assert sample_files(data) == []


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "holds a NaN"), (np.inf, "holds an infinity")])
def test_what_is_no_number_is_named_with_its_place(value, cause, tmp_path):
    rows = ROWS.copy()
    rows[2, 0, 1] = value
    np.savez(tmp_path / "bad.npz", x=rows)
    assert line(tmp_path).startswith(f"{tmp_path / 'bad.npz'}, sample 3: the input x {cause}. ")
    assert line(list(rows)).startswith(f"sample 3: the input x {cause}. ")


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        (np.uint8, 255, 256),
        (np.uint8, 0, -1),
        (np.int8, -128, -129),
        (np.int32, 2**31 - 1, 2**31),
        (np.int64, np.uint64(2**63 - 1), np.uint64(2**63)),
        (np.float16, 65504.0, 1e6),
        (np.float16, -np.inf, -1e6),
        (np.float16, 65504, 70000),
        (np.float32, -np.inf, 1e39),
        (np.bool_, 1, 2),
    ],
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_value_must_fit_the_type_of_the_input(dtype, good, bad, shape):
    inputs = [Input(["x"], dtype, shape)]
    (sample,) = samples([np.full(shape, good)], inputs)
    assert sample["x"].dtype == dtype
    assert (sample["x"] == good).all()
    assert f"holds {bad}, which does not fit {np.dtype(dtype).name}" in line([np.full(shape, bad)], inputs)


@pytest.mark.parametrize("shape", [(0, 3), (0, 1, 3), (2, 0, 3), (0,)])
def test_empty_array_is_refused_even_among_good_files(shape, tmp_path):
    np.savez(tmp_path / "a.npz", x=ROWS)
    np.savez(tmp_path / "b.npz", x=np.zeros(shape))
    assert "b.npz" in line(tmp_path)
    assert "the input x is empty" in line(tmp_path)


def test_only_a_cache_may_be_empty():
    cache = Input(["past"], np.float32, [-1, -1, 8])
    assert len(list(samples([(IDS, np.zeros((1, 0, 8)))], [PAIR[0], cache]))) == 1
    assert "past is empty" in line([np.zeros((1, 0, 8))], [cache])
    assert "mask is empty" in line([(IDS, IDS[:, :0])], PAIR)


def test_beams_count_the_batch():
    (sample,) = samples([np.ones((2, 5), int)], [PAIR[0], Input(["beam_idx"], np.int32, [-1])])
    assert (sample["beam_idx"].tolist(), sample["beam_idx"].dtype) == ([0, 1], np.int32)


def test_a_file_with_beams_is_split_like_one_without(tmp_path):
    np.savez(tmp_path / "all.npz", np.ones((3, 5), int), beam_idx=np.zeros(3, np.int32))
    parts = list(samples(tmp_path / "all.npz", [PAIR[0], Input(["beam_idx"], np.int32, [-1])]))
    assert [[array.shape for array in sample.values()] for sample in parts] == [[(1, 5), (1,)]] * 3


def test_unnamed_arrays_are_all_samples_of_a_single_input(tmp_path):
    rows = np.arange(36.0).reshape(12, 1, 3)
    np.savez(tmp_path / "all.npz", *rows)
    assert read(tmp_path / "all.npz") == rows.tolist()
    np.savez(tmp_path / "all.npz", *rows, np.ones((1, 4)))
    assert "all.npz, arr_12: the input x has the shape [1,4]" in line(tmp_path / "all.npz")


def test_unnamed_arrays_of_several_inputs_must_be_one_for_each(tmp_path):
    np.savez(tmp_path / "one.npz", IDS, IDS, np.array([7]))
    assert len(list(samples(tmp_path / "one.npz", PAIR))) == 1
    np.savez(tmp_path / "three.npz", *[(IDS, IDS)] * 3)
    assert "three.npz: it holds 3 arrays without names" in line(tmp_path / "three.npz", PAIR)


@pytest.mark.parametrize("labels", [np.arange(4), np.ones((4, 1, 10)), np.array([{}] * 4), np.array(list("abcd"))])
def test_unused_array_is_ignored(labels, tmp_path):
    np.savez(tmp_path / "named.npz", x=ROWS, labels=labels)
    np.savez(tmp_path / "unnamed.npz", ROWS, labels)
    assert read(tmp_path / "named.npz") == read(tmp_path / "unnamed.npz") == ROWS.tolist()


def test_npy_serves_a_model_with_one_input(tmp_path):
    np.save(tmp_path / "all.npy", ROWS)
    assert read(str(tmp_path / "all.npy")) == ROWS.tolist()
    assert sample_files(str(tmp_path / "all.npy")) == [tmp_path / "all.npy"]
    assert "all.npy: it holds one array, but the model takes ids" in line(tmp_path / "all.npy", PAIR)


@pytest.mark.parametrize(("save", "suffix"), [(np.save, ".npy"), (np.savez, ".npz")])
def test_folder_is_read_without_its_stray_files(save, suffix, tmp_path):
    files = [tmp_path / name for name in (f"0{suffix}", f"1{suffix.upper()}", f"2{suffix}", f"3{suffix}")]
    for file, row in zip(files, ROWS, strict=True):
        with file.open("wb") as stream:
            save(stream, row)
    for stray in "README", ".DS_Store", "._0.npz", "._0.npy", "labels.npy":
        (tmp_path / stray).write_text("stray")
    (tmp_path / "old.npz").mkdir()
    assert read(tmp_path) == ROWS.tolist()
    assert sample_files(tmp_path) == files


def test_every_file_of_a_folder_is_read_or_refused(tmp_path):
    np.savez(tmp_path / "0.npz", x=ROWS[0])
    np.save(tmp_path / "1.npy", ROWS[1])
    (tmp_path / "cats" / "tabby").mkdir(parents=True)
    np.save(tmp_path / "cats" / "2.npy", ROWS[2])
    np.savez(tmp_path / "cats" / "tabby" / "3.npz", x=ROWS[3])
    (tmp_path / "cats" / "up").symlink_to(tmp_path)
    assert read(tmp_path) == ROWS.tolist()
    np.save(tmp_path / "odd.npy", np.ones((1, 4)))
    assert "odd.npy: the input x has the shape [1,4]" in line(tmp_path)


@pytest.mark.parametrize("batch", [1, -1])
def test_picture_without_a_batch_axis_gets_one(batch, tmp_path):
    pictures, inputs = np.arange(96.0).reshape(2, 3, 4, 4), [Input(["x"], np.float32, [batch, 3, -1, -1])]
    (tmp_path / "each").mkdir()
    for number, picture in enumerate(pictures):
        np.save(tmp_path / "each" / f"{number}.npy", picture)
    np.savez(tmp_path / "all.npz", *pictures)
    for data in "each", "all.npz":
        assert [sample["x"].tolist() for sample in samples(tmp_path / data, inputs)] == pictures[:, None].tolist()


@pytest.mark.parametrize("rows", [np.asfortranarray(ROWS), np.asfortranarray(ROWS[:, 0]), ROWS.astype(">f8")])
def test_file_is_read_in_any_order_of_axes_and_bytes(rows, tmp_path):
    np.save(tmp_path / "all.npy", rows)
    assert read(tmp_path / "all.npy") == ROWS.tolist()


@pytest.mark.parametrize(("save", "name"), [(np.save, "a.npy"), (np.savez, "a.npz"), (np.savez_compressed, "a.npz")])
def test_memory_does_not_grow_with_the_samples_of_a_file(save, name, tmp_path):
    rows = np.arange(400, dtype=np.float32).repeat(10_000).reshape(400, -1)
    save(tmp_path / name, rows)
    tracemalloc.start()
    lasts = [sample["x"][0, -1] for sample in samples(tmp_path / name, [Input(["x"], np.float32, [1, 10_000])])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lasts == list(range(400))
    assert peak < rows.nbytes / 10


def test_unreadable_files_get_one_line(tmp_path):
    assert "this folder has no samples" in line(tmp_path)
    assert "none.npz: no such file" in line(tmp_path / "none.npz")
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    assert "pickled.npz: not an .npz of plain arrays" in line(tmp_path / "pickled.npz")
    for save, path in (np.save, tmp_path / "cut.npy"), (np.savez, tmp_path / "cut.npz"):
        save(path, ROWS)
        content = path.read_bytes()
        for length in range(len(content)):
            path.write_bytes(content[:length])
            assert f"{path}: not an {path.suffix} of" in line(path)


class Reader(CalibrationDataReader):
    def __init__(self):
        self.rows = iter(ROWS)

    def get_next(self):
        return next(({"x": row} for row in self.rows), None)


class RewindingReader(Reader):
    def rewind(self):
        self.rows = iter(ROWS)


def test_calibration_reader_is_read_and_rewound_if_it_can_be():
    once, again = Reader(), RewindingReader()
    assert read(once) == read(again) == read(again) == ROWS.tolist()
    assert "Reader has no samples left" in line(once)
