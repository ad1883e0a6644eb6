"""Nothing is lost, weights stay on disk, and output appears whole or not at all."""

import os
import pickle
import tempfile
import threading
import zipfile
from pathlib import Path

import onnx
import pytest
from support import apply, assert_close, feed, graph, refusal, result_of, rule, run

import onnxrecipe
from onnxrecipe.files import sources, store, writing

EDIT = rule("y = Relu(x)", "y = Max(x, 0)")

TEXT = """g (float[1,64] x, float[64,64] a, float[64,64] b) => (float[1,64] y) {
    m = MatMul(x, a) r = Relu(m) y = MatMul(r, b) }"""


def saved(path, external=False):
    path.parent.mkdir(exist_ok=True)
    onnx.save(graph(TEXT, weights="a b"), path, save_as_external_data=external, location="weights.bin")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_read_only_when_a_rule_asks(tmp_path, monkeypatch, external):
    source, reads, read = saved(tmp_path / "m.onnx", external), [], store.Blob.read
    monkeypatch.setattr(store.Blob, "read", lambda blob: reads.append(blob) or read(blob))
    result_of(EDIT + "- expose: [m]", source, output=tmp_path / "out.onnx")
    assert not reads
    result_of(rule("y = MatMul(Max(m, 0), w)", "y = Neg(MatMul(Relu(m), -w))", shared="allow"), tmp_path / "out.onnx")
    assert len(reads) == 1


def test_external_data_goes_to_any_folder_and_does_not_grow(tmp_path):
    source = saved(tmp_path / "in/m.onnx", external=True)
    before, target, saves = contents(source.parent), tmp_path / "new folder/out.onnx", []
    for _ in range(2):
        result_of(EDIT, source, output=target)
        saves.append(contents(target.parent))
    assert saves[0] == saves[1]
    assert saves[0]["out.onnx.data"] == before["weights.bin"]
    assert contents(source.parent) == before
    inputs = feed(onnx.load(source))
    assert_close(run(target, inputs), run(source, inputs))


def test_a_result_past_the_protobuf_limit_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "PROTOBUF_LIMIT", 40_000)
    source = saved(tmp_path / "m.onnx")
    result_of(EDIT, source, output=tmp_path / "fits.onnx")
    result_of("- append:\n    nodes: y = MatMul(x, eye(64))", source, output=tmp_path / "grown.onnx")
    assert sorted(contents(tmp_path)) == ["fits.onnx", "grown.onnx", "grown.onnx.data", "m.onnx"]
    inputs = feed(onnx.load(source))
    assert_close(run(tmp_path / "grown.onnx", inputs), run(source, inputs))


def test_a_model_over_2_gb(tmp_path):
    size = 200_000_000
    model = graph(f"g (float[{size}] x) => (float[{size}] y) {{ p = Add(x, a) q = Add(p, b) y = Add(q, c) }}")
    for index, name in enumerate("abc"):
        tensor = model.graph.initializer.add(
            name=name, data_type=1, dims=[size], data_location=onnx.TensorProto.EXTERNAL
        )
        for key, value in (("location", "big.bin"), ("offset", 4 * size * index), ("length", 4 * size)):
            tensor.external_data.add(key=key, value=str(value))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "big.bin").open("wb") as file:
        file.seek(12 * size - 4)
        file.write(b"last")
    result_of("- rename: {y: out}", tmp_path / "m.onnx", output=tmp_path / "out.onnx")
    try:
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        where = onnx.external_data_helper.ExternalDataInfo(
            onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer[2]
        )
        with (tmp_path / where.location).open("rb") as file:
            file.seek(where.offset + where.length - 4)
            assert file.read() == b"last"
    finally:
        (tmp_path / "out.onnx.data").unlink()


def test_the_symlinks_of_the_hugging_face_cache(tmp_path):
    source = saved(tmp_path / "blobs/m.onnx", external=True)
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "1f"), ("weights.bin", "2e")):
        (tmp_path / "snapshot" / name).symlink_to((source.parent / name).rename(source.parent / blob))
    assert (
        apply(EDIT, tmp_path / "snapshot/m.onnx").graph.initializer[0].raw_data
        == graph(TEXT, weights="a b").graph.initializer[0].raw_data
    )


@pytest.mark.parametrize("location", ["../secret.bin", "ABSOLUTE", "link.bin"])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    source = saved(tmp_path / "in/m.onnx", external=True)
    secret = (source.parent / "weights.bin").rename(tmp_path / "secret.bin")
    (source.parent / "link.bin").symlink_to(secret)
    model = onnx.load(source, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.replace("ABSOLUTE", str(secret))
    source.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(EDIT, source, onnxrecipe.InputError)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("moment", ["copying", 1, 2, 3])
def test_a_full_disk_or_an_interrupt_leaves_all_as_it_was(tmp_path, monkeypatch, failure, moment):
    source = saved(tmp_path / "m.onnx", external=True)
    result_of(rule("y = MatMul(x, w)", "y = Neg(MatMul(x, -w))"), source, output=tmp_path / "out.onnx")
    before, renames, replace = contents(tmp_path), [], Path.replace

    def fail(*_):
        raise failure

    def replace_or_fail(path, target):
        renames.append(path)
        return fail() if len(renames) == moment else replace(path, target)

    monkeypatch.setattr(*((store.Blob, "chunks", fail) if moment == "copying" else (Path, "replace", replace_or_fail)))
    with pytest.raises((onnxrecipe.InputError, KeyboardInterrupt)):
        result_of(EDIT, source, output=tmp_path / "out.onnx")
    assert contents(tmp_path) == before


def checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"")


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "truncated or damaged"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
            "Git LFS pointer",
        ),
        (checkpoint, "PyTorch checkpoint"),
        (lambda path: path.write_bytes(pickle.dumps({"weight": 1}, 2)), "PyTorch checkpoint"),
        (lambda path: path.with_name("weights.bin").unlink(), 'the data file "weights.bin" of tensor "a" is missing'),
        (lambda path: path.with_name("weights.bin").write_bytes(b"short"), "is truncated"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: onnx.save(graph("g (float[1] x) => (float[1] y) { y = Add(x, z) z = Relu(y) }"), path), "cycle"),
    ],
)
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, spoil, expected):
    spoil(source := saved(tmp_path / "m.onnx", external=True))
    assert expected in refusal(EDIT, source, onnxrecipe.InputError)


def test_a_fault_that_stops_the_work_is_named():
    model = graph("g (float[1] x) => (float[1] y) { y = If(x) }")
    assert "_branch' is missing" in refusal("- fold: {}", model, onnxrecipe.InputError)


def test_no_input_is_ever_overwritten(tmp_path):
    source = saved(tmp_path / "m.onnx", external=True)
    os.link(source, tmp_path / "link.onnx")
    before = contents(tmp_path)
    for name in ("m.onnx", "link.onnx", "weights.bin"):
        assert "is an input" in refusal(EDIT, source, onnxrecipe.InputError, output=tmp_path / name)
    assert "is not a folder" in refusal(EDIT, source, onnxrecipe.InputError, output=source / "out.onnx")
    assert contents(tmp_path) == before


def test_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert "is not writable" in refusal(
        EDIT, saved(tmp_path / "m.onnx"), onnxrecipe.InputError, output=tmp_path / "o.onnx"
    )


def test_new_weights_go_to_a_file_and_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SPOOL_IN_MEMORY", 5000)
    source = saved(tmp_path / "m.onnx")
    result = apply(rule("y = MatMul(x, w)", "y = Neg(MatMul(x, -w))") * 2, source)
    assert [weight.raw_data for weight in result.graph.initializer] == [
        weight.raw_data for weight in onnx.load(source).graph.initializer
    ]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(onnxrecipe.InputError, match="cannot keep new weights in the temporary folder"):
        onnxrecipe.apply("float16", source, verify="off", dry_run=True)


@pytest.mark.parametrize("in_place", [False, True])
def test_an_input_that_is_replaced_meanwhile_is_an_error(tmp_path, in_place):
    source = saved(tmp_path / "m.onnx")
    os.utime(source, (0, 0))
    result = result_of(EDIT, source)
    other = source.read_bytes()[:-100] + bytes(50) + source.read_bytes()[-50:]
    if not in_place:
        source.rename(tmp_path / "old.onnx")
    source.write_bytes(other)
    with pytest.raises(onnxrecipe.InputError, match="has changed since it was opened"):
        _ = result.model


def test_two_runs_that_write_one_output_leave_one_whole_pair(tmp_path, monkeypatch):
    def write(content):
        writing.write({tmp_path / "m.data": [content], tmp_path / "m": [content]})

    rival, rename = threading.Thread(target=write, args=[b"second"]), Path.replace

    def let_the_rival_in(self, target):
        if target.name == "m" and rival.ident is None:  # between the two renames of the first run
            rival.start()
            rival.join(0.5)
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", let_the_rival_in)
    write(b"first")
    rival.join()
    assert contents(tmp_path) == {"m": b"second", "m.data": b"second"}


def test_a_cache_that_stores_each_file_under_its_hash(tmp_path):
    source = saved(tmp_path / "snapshot/m.onnx", external=True)
    for name, digit in (("m.onnx", "a"), ("weights.bin", "b")):
        (tmp_path / (digit * 2)).mkdir()
        (source.parent / name).symlink_to((source.parent / name).rename(tmp_path / (digit * 2) / (digit * 64)))
    assert apply(EDIT, source).graph.initializer[0].raw_data
    (source.parent / "weights.bin").unlink()
    (source.parent / "weights.bin").symlink_to((tmp_path / "bb" / ("b" * 64)).rename(tmp_path / "bb/secret"))
    assert "outside the model's folder" in refusal(EDIT, source, onnxrecipe.InputError)
