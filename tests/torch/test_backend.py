from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from loopcast.pytorch import compiled as compiling
from loopcast.pytorch.backend import FallbackWarning


def ours(model, dynamic=None, **options):
    return torch.compile(model, backend="loopcast", dynamic=dynamic, options=options)


def test_a_network_is_packed_and_matches_pytorch(graphs, kernel_cache):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)).eval()
    model[1].running_mean.normal_()
    model, x = model.to(memory_format=torch.channels_last), torch.randn(1, 3, 10, 10)
    compiled = ours(model)
    with torch.inference_mode():
        compiled(torch.zeros_like(x))
        assert_close(compiled(x.clone()), model(x), check_stride=True)
    (library,) = graphs[0].libraries
    assert len(library.snapshots) == 6
    assert [*kernel_cache.glob("*.zip")]


def test_results_are_the_callers_own_and_calls_may_overlap():
    def function(x):
        return x + 1, x + 1, x.clone(), torch.ones(3), x > 0

    compiled, inputs = ours(function), torch.randn(8, 4, 4)
    for each in compiled(inputs[0])[:4]:
        each.add_(5)
    with ThreadPoolExecutor(2) as pool:
        results = [*pool.map(torch.no_grad()(compiled), inputs)]
    results[0][0].zero_()
    assert_close(results[0][1:], function(inputs[0])[1:])
    assert_close(results[1:], [*map(function, inputs[1:])])
    assert inputs.max() < 5


def test_one_library_serves_a_range_and_a_larger_size_gets_another(graphs):
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16))
    compiled = ours(model, dynamic=True)
    for rows, builds in (3, 1), (2, 1), (8, 1), (9, 2), (30, 2):
        x = torch.randn(rows, 16)
        assert_close(compiled(x), model(x))
        assert [each.builds for each in graphs] == [builds]


def test_an_axis_that_takes_no_range_gets_a_library_for_each_size(graphs):
    compiled = ours(model := nn.Conv2d(2, 4, 3), dynamic=True)
    for side in 6, 7, 6:
        x = torch.randn(1, 2, side, side)
        assert_close(compiled(x), model(x))
    assert sum(each.builds for each in graphs) == 2


def test_numbers_that_change_are_not_stale():
    compiled, x = ours(lambda x, scale, shift: x * scale + shift), torch.randn(4)
    for scale, shift in (0.5, 2), (1.5, 3), (2.5, 3):
        assert_close(compiled(x, scale, shift), x * scale + shift)


def test_a_transformer_with_a_marked_length(graphs):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(**sizes, num_hidden_layers=1, vocab_size=50)
    compiled = ours(model := transformers.BertModel(config).eval())
    for length in 5, 9:
        ids, mask = torch.randint(50, (1, length)), (torch.arange(length) < 4).long()[None]
        for each in ids, mask:
            torch._dynamo.mark_dynamic(each, 1, min=2, max=10)
        assert_close(compiled(ids, mask).to_tuple(), model(ids, mask).to_tuple())
    assert [each.builds for each in graphs] == [1]


def test_trials_are_measured(graphs):
    ours(nn.Linear(32, 32), trials=2, threads=1)(torch.randn(8, 32))
    summary = graphs[0].libraries[0]._library.summary
    assert (summary["trials"], summary["threads"], summary["reference"]) == (2, 1, "outputs")


def test_a_wrong_index_raises_pytorchs_error_and_the_library_stays(graphs):
    compiled = ours(model := nn.Embedding(5, 4))
    compiled(torch.tensor([1, 2]))
    with pytest.raises(IndexError):
        compiled(torch.tensor([1, 5]))
    assert_close(compiled(torch.tensor([4, 0])), model(torch.tensor([4, 0])))
    assert graphs[0].libraries


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: nn.Dropout(), "random numbers"),
        (lambda: nn.BatchNorm1d(4), "writes to an argument"),
        (lambda: lambda x: x.clamp_(max=100) + 1, "writes to an argument"),
        (lambda: lambda x: x.t(), "view of an argument"),
        (lambda: lambda x: torch.fft.fft(x).real, "complex"),
        (lambda: lambda x: torch.special.zeta(x.abs() + 2, 1), "cannot export"),
    ],
)
def test_what_cannot_be_taken_runs_in_pytorch_with_one_warning(make, reason):
    model, twin, x = make(), make(), torch.randn(4, 4)
    compiled = ours(model)
    torch.manual_seed(1)
    with pytest.warns(FallbackWarning, match=reason) as caught:
        actual = [compiled(x), compiled(x)]
    assert [each.category for each in caught].count(FallbackWarning) == 1
    torch.manual_seed(1)
    assert_close(actual, [twin(x), twin(x)])
    if isinstance(model, nn.Module):
        assert_close(model.state_dict(), twin.state_dict())


def test_gradients_flow_through_pytorch():
    model = nn.Linear(4, 1)
    with torch.enable_grad(), pytest.warns(FallbackWarning, match="no_grad"):
        ours(model)(torch.ones(4)).sum().backward()
    assert_close(model.weight.grad, torch.ones(1, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_wrong_export_is_never_used(monkeypatch, graphs, dynamic):
    write = compiling.write_onnx

    def wrongly(path, graph, *rest):
        class Scaled:
            def forward(*arguments):
                return [each * 1.01 for each in graph(*arguments)]

        write(path, Scaled, *rest)

    monkeypatch.setattr(compiling, "write_onnx", wrongly)
    x = torch.randn(4, 3)
    with pytest.warns(FallbackWarning, match="differs"):
        assert torch.equal(ours(lambda x: x + 1, dynamic)(x), x + 1)
    assert not graphs[0].libraries


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trails": 1}, "Did you mean 'trials'"),
        ({"time": -1}, "at least 0"),
        ({"fallback": False}, "random numbers"),
    ],
)
def test_errors_that_are_raised(options, message):
    with pytest.raises(Exception, match=message):
        ours(nn.Dropout(), **options)(torch.ones(4))


def test_tensors_are_shared_in_both_directions(monkeypatch, graphs):
    compiled, x = ours(lambda x: x * 2), torch.randn(4, 4).bfloat16()
    compiled(x)
    library, seen = graphs[0].libraries[0]._library, []
    run = library._run_model

    def recorded(tensors, is_copied):
        results = run(tensors, is_copied)
        seen.extend([tensors[0].data_ptr(), results[0].ctypes.data])
        return results

    monkeypatch.setattr(library, "_run_model", recorded)
    assert torch.equal(y := compiled(x), x * 2)
    assert seen == [x.data_ptr(), y.data_ptr()]
