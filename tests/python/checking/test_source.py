import numpy as np
import onnx
import pytest
from onnx import TensorProto

import loopcast
from checked import check_of, judge, library_of, with_weight
from loopcast.checking.source import load_source
from loopcast.graph.onnx_file import read_onnx
from small_models import Graph, product_model, text_model


@pytest.mark.parametrize("as_relax", [False, True])
def test_generated_indices_are_in_range_and_a_mask_has_holes(as_relax, tmp_path):
    model, shapes = text_model(tmp_path / "m.onnx"), {"ids": [2, 400]}
    source = load_source(read_onnx(model, shapes)) if as_relax else load_source(model, shapes)
    ids, mask = source.inputs.values()
    assert (ids.min(), ids.max(), ids.dtype) == (0, 49, "int64")
    assert {*mask.ravel()} == {0, 1} and mask[:, 0].all()


def test_other_integers_vary_as_far_as_is_safe(tmp_path):
    graph = Graph()
    pixels = graph.input("pixels", [40, 100], TensorProto.UINT8)
    top, divisor = (graph.input(name, [4, 50], TensorProto.INT32) for name in ("top", "divisor"))
    repeats = graph.input("repeats", [2], TensorProto.INT64)
    outputs = graph("Div", top, graph("Identity", divisor)), graph("Tile", pixels, repeats)
    inputs = load_source(graph.save(tmp_path / "m.onnx", *outputs)).inputs
    assert (inputs["pixels"].min(), inputs["pixels"].max()) == (0, 255)
    assert inputs["divisor"].min() == 1 < inputs["divisor"].max()
    assert inputs["top"].std() > 0 and inputs["repeats"].tolist() == [1, 1]


def test_the_users_inputs_are_converted_or_refused(tmp_path):
    model, shapes = text_model(tmp_path / "m.onnx"), {"ids": [2, 4]}
    np.savez(tmp_path / "in.npz", mask=np.zeros((2, 4), "int32"))
    ids, mask = load_source(model, None, tmp_path / "in.npz").inputs.values()
    assert mask.dtype == "int64" and not mask.any() and ids.shape == (2, 4)
    wrong = {"Did you mean 'mask'": {"masc": mask}, "shape": {"ids": mask[0]}}
    wrong |= {"cannot hold": {"ids": ids + 0.5}, "savez": model, r"'a\\x1b'": {"a\x1b": ids}}
    for message, given in wrong.items():
        with pytest.raises(loopcast.InputError, match=message):
            load_source(model, shapes, given)


def with_external_data(model, folder):
    folder.mkdir()
    onnx.save(onnx.load(model), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def test_the_digest_covers_weights_wherever_they_are(tmp_path):
    model = product_model(tmp_path / "m.onnx")
    models = [model, with_weight(model, "w1", np.negative)]
    external = [with_external_data(each, tmp_path / each.stem) for each in models]
    assert external[0].read_bytes() == external[1].read_bytes()
    workloads = [*models, *external, *(read_onnx(each, {}) for each in models)]
    digests = [load_source(each).digest for each in workloads]
    assert len({*digests}) == 6 and load_source(model).digest == digests[0]


def test_external_data_is_followed_through_symbolic_links(tmp_path):
    """As in a Hugging Face cache."""
    blobs = with_external_data(product_model(tmp_path / "m.onnx"), tmp_path / "blobs").parent
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / f"hash-of-{name}"))
    check = check_of(snapshot / "m.onnx", tmp_path)
    assert (check.reference, check.reference_reason) == ("onnxruntime", None)
    assert judge(check, library_of(snapshot / "m.onnx", tmp_path)).passed


def test_external_data_that_is_not_there_is_refused(tmp_path):
    model = with_external_data(product_model(tmp_path / "m.onnx"), tmp_path / "own")
    data = model.with_name("m.data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(loopcast.InputError, match="cut short"):
        load_source(model)
    data.unlink()
    with pytest.raises(loopcast.InputError, match=r"'m\.data', is missing"):
        load_source(model)
    model.write_bytes(model.read_bytes().replace(b"m.data", b"../m.d"))
    with pytest.raises(loopcast.InputError, match="outside the model's folder"):
        load_source(model)
