"""No way of changing a weight goes unseen."""

import numpy as np
import pytest
import torch
from torch import nn

from loopcast.pytorch import weights
from loopcast.pytorch.weights import Snapshot


def step(layer, **options):
    with torch.enable_grad():
        layer(torch.ones(1, 8)).sum().backward()
    torch.optim.Adam(layer.parameters(), **options).step()


def write_and_share_again(layer):
    layer.weight.data.add_(1)
    layer.kept = torch._lazy_clone(layer.weight)


CHANGES = {
    "in place": lambda m: m.weight.mul_(2),
    "data": lambda m: m.weight.data[3, 5].add_(1),
    "new data": lambda m: setattr(m.weight, "data", torch.randn(8, 8)),
    "numpy": lambda m: m.weight.detach().numpy().fill(1),
    "dlpack": lambda m: np.from_dlpack(m.weight.detach()).fill(1),
    "storage": lambda m: m.weight.untyped_storage().fill_(0),
    "out": lambda m: torch.add(m.weight, 1, out=m.weight.data),
    "state": lambda m: m.load_state_dict(nn.Linear(8, 8).state_dict()),
    "assigned state": lambda m: m.load_state_dict(nn.Linear(8, 8).state_dict(), assign=True),
    "optimizer": step,
    "fused optimizer": lambda m: step(m, fused=True),
    "parameter": lambda m: setattr(m, "weight", nn.Parameter(torch.randn(8, 8))),
    "swap": lambda m: torch.utils.swap_tensors(m.weight, nn.Parameter(torch.randn(8, 8))),
    "shared again": write_and_share_again,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change):
    layer = nn.Linear(8, 8)
    snapshot = Snapshot(layer.weight)
    assert snapshot.holds_for(layer.weight)
    CHANGES[change](layer)
    assert not snapshot.holds_for(layer.weight)


@pytest.mark.parametrize("view", [torch.Tensor.numpy, np.from_dlpack])
@pytest.mark.parametrize("is_earlier", [True, False])
def test_an_array_that_is_kept_writes_through_and_is_seen(view, is_earlier):
    weight = nn.Parameter(torch.zeros(8))
    array = view(weight.detach()) if is_earlier else None
    snapshot = Snapshot(weight)
    array = array if is_earlier else view(weight.detach())
    assert snapshot.holds_for(weight)
    array[2] = 1
    assert weight[2] == 1
    assert not snapshot.holds_for(weight)


def test_an_array_over_a_buffer_itself_is_seen():
    array = np.from_dlpack(buffer := torch.zeros(8))
    snapshot = Snapshot(buffer)
    array[2] = 1
    assert not snapshot.holds_for(buffer)


def test_a_write_after_a_comparison_of_strided_weights_is_seen():
    weight = torch.randn(4, 4, 3, 3).to(memory_format=torch.channels_last)
    snapshot, twin = Snapshot(weight), weight.clone()
    assert snapshot.holds_for(twin) and snapshot.holds_for(weight)
    weight.data.add_(1)
    assert not snapshot.holds_for(weight) and snapshot.holds_for(twin)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, torch.optim.Adagrad])
def test_watched_weights_still_train_on_several_threads(optimizer):
    """PyTorch refuses to copy on write within a parallel loop."""
    parts = nn.Embedding(300, 256), nn.LayerNorm(256), nn.Conv1d(64, 64, 3), nn.BatchNorm1d(64)
    model = nn.Sequential(*parts, nn.LSTM(254, 128))
    tensors = [*model.parameters(), *model.buffers()]
    snapshots = [*map(Snapshot, tensors)]
    with torch.enable_grad():
        model(torch.randint(300, (4, 64)))[0].sum().backward()
    optimizer(model.parameters(), lr=1, fused=True).step()
    assert not any(map(Snapshot.holds_for, snapshots, tensors))


def test_memory_of_another_owner_is_compared():
    array = np.full(8, np.nan, "float32")
    snapshot = Snapshot(weight := torch.from_numpy(array))
    assert snapshot.holds_for(weight)
    array[7] = 1
    assert not snapshot.holds_for(weight)


def test_calls_read_no_weights_while_they_stay(monkeypatch):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).eval(), torch.randn(4, 8)
    compiled = torch.compile(model, backend="loopcast")
    compiled(x), model(x), compiled(x)
    monkeypatch.setattr(weights, "_have_same_bytes", lambda *_: pytest.fail("It compared."))
    compiled(x)


def test_weights_are_packed_again_once_and_then_passed_in(graphs):
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)
    compiled = torch.compile(layer, backend="loopcast")
    compiled(x)
    assert len(graphs[0].libraries[0].snapshots) == 2
    for name in ("state", "data", "optimizer", "numpy", "parameter", "new data", "in place"):
        CHANGES[name](layer)
        torch.testing.assert_close(compiled(x), layer(x))
    # The first, the checkpoint's, one with the weight as an input, and one with the bias too.
    assert [each.builds for each in graphs] == [4]


def test_two_models_that_share_a_graph_keep_their_own_weights(graphs):
    layers, x = [nn.Linear(8, 8), nn.Linear(8, 8)], torch.randn(4, 8)
    compiled = torch.compile(lambda layer, x: layer(x), backend="loopcast")
    for layer in layers * 2:
        torch.testing.assert_close(compiled(layer, x), layer(x))
    assert sum(each.builds for each in graphs) == 2
