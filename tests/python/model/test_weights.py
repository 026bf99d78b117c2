"""Weight files whose terms and features are not the library's."""

import json

import numpy as np
import pytest
import safetensors.numpy

import loopcast
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from support import CPU, GPU, ROOT, context_for, module_of, sample

LISTS = ["terms", "block_features", "loop_features", "buffer_features"]
FORMAT_1 = json.loads((ROOT / "tests" / "tables" / "format1_columns.json").read_text())

every_model = pytest.mark.parametrize(
    "model",
    [(kind, encoder) for kind in ("cpu", "gpu") for encoder in ("terms", "node-mlp", "r-gat")],
    ids="-".join,
)


def read(path):
    with safetensors.safe_open(path, "numpy") as file:
        return safetensors.numpy.load_file(path), file.metadata()


def random_weights(model, folder):
    """With no zero in them, so that a zero shows where a column was missed."""
    kind, encoder = model
    Network.create(kind == "gpu", encoder, 0).save(folder / "new")
    tensors, metadata = read(folder / "new")
    random = np.random.default_rng(0)
    return {k: random.normal(0, 0.1, v.shape).astype("f") for k, v in tensors.items()}, metadata


def named_axes(metadata):
    """For each tensor that has one, the axis with named entries, and their lists and names."""
    terms, block, loop, buffer = ([(key, n) for n in metadata[key].split()] for key in LISTS)
    return {
        "log_unit_cost": (0, terms),
        "seen.costs": (0, terms),
        "factor.weight": (1, terms),
        "factor.bias": (0, terms),
        "block.weight": (0, terms + block),
        "hidden.weight": (0, terms + block),
        "loop.weight": (0, loop),
        "buffer.weight": (0, buffer),
    }


def with_columns(tensors, metadata, lists, filler):
    """The same weights for other lists of names. A name that they lack gets the filler."""
    changed, tensors = metadata | lists, {**tensors}
    for name, (axis, wanted) in named_axes(changed).items():
        if name in tensors:
            known = named_axes(metadata)[name][1]
            rows = np.moveaxis(tensors[name], axis, 0)
            named = dict(zip(known, rows, strict=False))
            picked = [named.get(each, np.full_like(rows[0], filler)) for each in wanted]
            stacked = np.stack([*picked, *rows[len(known) :]])
            tensors[name] = np.ascontiguousarray(np.moveaxis(stacked, 0, axis))
    return tensors, changed


def edited(metadata, edit):
    return {key: " ".join(edit(metadata[key].split())) for key in LISTS}


def reopened(tensors, metadata, folder):
    """What the library holds once it has read them."""
    safetensors.numpy.save_file(tensors, folder / "given", metadata)
    Network.load(folder / "given").save(folder / "held")
    return read(folder / "held")


@every_model
@pytest.mark.parametrize(
    "edit",
    [
        lambda names: names[::-1],
        lambda names: ["new_first", *names[:3], f"{names[3]}_2", *names[3:], names[0][:-1]],
    ],
    ids=["reordered", "added"],
)
def test_columns_are_found_by_name(model, edit, tmp_path):
    original = random_weights(model, tmp_path)
    stored = with_columns(*original, edited(original[1], edit), filler=7)
    np.testing.assert_equal(reopened(*stored, tmp_path), original)


@every_model
def test_a_column_that_the_file_lacks_gets_no_weight(model, tmp_path):
    tensors, metadata = random_weights(model, tmp_path)
    stored = with_columns(tensors, metadata, edited(metadata, lambda names: names[-2::-2]), 7)
    expected = with_columns(*stored, edited(metadata, list), filler=0)
    assert 0 < np.count_nonzero(expected[0]["log_unit_cost"]) < len(tensors["log_unit_cost"])
    np.testing.assert_equal(reopened(*stored, tmp_path), expected)


@every_model
def test_terms_that_the_file_lacks_cost_what_the_device_says(model, tmp_path):
    kind, _ = model
    tensors, metadata = random_weights(model, tmp_path)
    tensors.get("context_cost", np.zeros(0)).fill(0)  # As in weights that were never adapted.
    stored = with_columns(tensors, metadata, {"terms": "of_another_version"}, filler=0.5)
    safetensors.numpy.save_file(stored[0], tmp_path / "lacking", stored[1])
    Network.create(kind == "gpu", "terms", 0).save(tmp_path / "nominal")
    context = context_for(module_of("gemm:m=64,n=96,k=48"), GPU if kind == "gpu" else CPU)
    batch = sample(context, 2)
    lacking, nominal = (
        loopcast.CostModel(weights=tmp_path / name).predict(context, batch)
        for name in ("lacking", "nominal")
    )
    assert list(lacking) == list(nominal)


@every_model
def test_format_1_has_the_columns_of_schema_4(model, tmp_path):
    kind, encoder = model
    tensors, named = with_columns(*random_weights(model, tmp_path), FORMAT_1[kind], filler=7)
    del named["costs"]  # Format 1 is from before calibration.
    unnamed = {"loopcast.weights": "1", "schema": "4", "device": kind, "encoder": encoder}
    np.testing.assert_equal(
        reopened(tensors, unnamed, tmp_path), reopened(tensors, named, tmp_path)
    )


@pytest.mark.parametrize("kind", SHIPPED_WEIGHTS)
def test_the_shipped_weights_have_every_column_of_the_library(kind, tmp_path):
    shipped = read(SHIPPED_WEIGHTS[kind])
    assert shipped[1]["loopcast.weights"] == "2"
    np.testing.assert_equal(reopened(*shipped, tmp_path), shipped)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terms": ""}, "is damaged: it does not name its terms"),
        ({"loop_features": "extent extent"}, "is damaged: it names a column twice"),
        ({"loop_features": "extent"}, "is damaged: loop.weight has the wrong type or shape"),
        ({"loopcast.weights": "3"}, "is from a newer loopcast"),
    ],
)
def test_names_that_do_not_fit_are_refused(change, message, tmp_path):
    tensors, metadata = read(SHIPPED_WEIGHTS["cpu"])
    with pytest.raises(loopcast.InputError, match=f"given {message}"):
        reopened(tensors, metadata | change, tmp_path)
