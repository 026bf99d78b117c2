import numpy as np
import pytest
import tvm
from scipy.special import softmax

from loopcast import InputError
from loopcast.workloads.spec import OPERATORS, parse_spec
from loopcast.workloads.workload import load_workload
from references import gelu, transposed_convolution, windows
from support import CASES, module_of

REFERENCES = {
    "vecadd:n=7": np.add,
    "gemm:m=3,n=4,k=5,epilogue=bias_gelu": lambda x, w, b: gelu(x @ w + b),
    "gemm:m=3,n=4,k=5,layout=tt,epilogue=relu": lambda x, w: np.maximum(x.T @ w.T, 0),
    "gemm:m=3,n=4,k=5,dtype=uint8,weight_dtype=int8,out_dtype=int32": np.matmul,
    "gemv:m=3,k=5": np.matmul,
    "bmm:batch=2,size=3,layout=nt": lambda x, w: x @ w.swapaxes(1, 2),
    "conv1d:in=2,out=3,length=9,dilation=2": lambda x, w: np.einsum(
        "ncli,fci->nfl", windows(x, 3, 1, 2), w
    ),
    "conv2d:in=2,out=3,side=7,kernel=3,stride=2,epilogue=bias": lambda x, w, b: (
        np.einsum("ncyxij,fcij->nfyx", windows(x, 3, 2), w) + b[:, None, None]
    ),
    "conv2d:in=2,out=3,side=5,kernel=3,layout=nhwc": lambda x, w: np.einsum(
        "ncyxij,ijcf->nyxf", windows(x.transpose(0, 3, 1, 2), 3), w
    ),
    "conv2d:in=4,out=6,side=3,groups=2": lambda x, w: np.einsum(
        "gcyx,gfc->gfyx", x.reshape(2, 2, 3, 3), w.reshape(2, 3, 2)
    ).reshape(1, 6, 3, 3),
    "conv3d:in=2,out=3,side=4": lambda x, w: np.einsum("nczyxijk,fcijk->nfzyx", windows(x, 3), w),
    "conv2d_transpose:in=2,out=3,side=4": transposed_convolution,
    "depthwise:channels=3,side=5": lambda x, w: np.einsum(
        "ncyxij,cij->ncyx", windows(x, 3), w[:, 0]
    ),
    "pool2d:channels=2,side=6,stride=2": lambda x: windows(x, 3, 2, fill=-np.inf).max((-1, -2)),
    "pool2d:channels=2,side=6,kind=avg": lambda x: windows(x, 3).mean((-1, -2)),
    "layernorm:rows=3,width=8": lambda x, g, b: (
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * g + b
    ),
    "rmsnorm:rows=3,width=8": lambda x, g: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * g,
    "softmax:rows=3,width=8": lambda x: softmax(x, 1),
    "reduce:rows=3,width=8,over=rows,kind=max": lambda x: x.max(0),
    "transpose:rows=3,width=8": np.transpose,
    "attention:heads=2,queries=3,keys=5,width=4": lambda q, k, v: (
        softmax(q @ k.swapaxes(1, 2) / 2, 2) @ v
    ),
    "bottleneck:in=2,channels=4,out=3,side=5,stride=2": lambda x, up, w, down: (
        np.einsum("ncyxij,ijc->nyxc", windows(np.moveaxis(x @ up, 3, 1).clip(0), 3, 2), w).clip(0)
        @ down
    ),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_operators_match_numpy(name):
    module, random = module_of(name), np.random.default_rng(0)
    arrays = [
        random.uniform(
            0 if "uint" in str(p.ty.dtype) else -3, 3, [int(n) for n in p.ty.shape]
        ).astype(str(p.ty.dtype))
        for p in module["main"].params
    ]
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.tirx.build(module, "llvm").main(*tensors)
    expected = REFERENCES[name](*(array.astype(np.float64) for array in arrays[:-1]))
    np.testing.assert_allclose(tensors[-1].numpy(), expected, rtol=1e-4, atol=1e-4)


def test_every_operator_has_a_reference_and_a_spelling_that_reads_back():
    assert {name.partition(":")[0] for name in REFERENCES} == set(OPERATORS)
    for spec in map(parse_spec, REFERENCES):
        assert parse_spec(str(spec)) == spec


def test_spellings_as_people_type_them():
    assert str(parse_spec(" GEMM: M = 1e2, k=8 ,Layout=NT,")) == "gemm:m=100,n=1024,k=8,layout=nt"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gemmm", "Did you mean 'gemm'"),
        ("softmax:row=4", "Did you mean 'rows'"),
        ("gemm:m=0", "'m' must be at least 1"),
        ("gemm:m=1.5", "whole number"),
        ("gemm:m=1,024", "thousands"),
        ("gemm:m=4,m=8", "once"),
        ("softmax:dtype=int8", "float32"),
        ("conv2d:groups=5", "must divide"),
        ("missing.py", "Cannot read missing.py"),
    ],
)
def test_bad_workloads_are_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        load_workload(text)


def test_a_script_saved_on_windows_is_the_same_workload(tmp_path):
    path = tmp_path / "mon modèle.PY"
    text = (CASES / "gather.py").read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_workload(path).digest == load_workload(CASES / "gather.py").digest
    path.write_text(text.replace("T.sblock", "T.nothing"))
    with pytest.raises(InputError, match="Cannot load"):
        load_workload(path)


def test_a_script_in_the_older_spelling_gets_the_renames_that_mend_it(tmp_path):
    today, path = (CASES / "log_softmax_f16.py").read_text(), tmp_path / "old.py"
    renames = {
        "import tirx as T": "import tir as T",
        "@T.prim_func(s_tir=True)": "@T.prim_func",
        "T.sblock(": "T.block(",
        "T.sblock_alloc_buffer(": "T.alloc_buffer(",
    }
    old = today
    for new, former in renames.items():
        old = old.replace(new, former)
    path.write_text(old)
    with pytest.raises(InputError, match="older spelling") as refusal:
        load_workload(path)
    assert [line.split(": ")[1] for line in str(refusal.value).splitlines()[2:]] == [
        "tvm.script.tir is now tvm.script.tirx",
        "@T.prim_func is now @T.prim_func(s_tir=True)",
        "T.block is now T.sblock",
        "T.alloc_buffer is now T.sblock_alloc_buffer",
    ]
    path.write_text(today + "1 / 0")
    with pytest.raises(InputError, match=r"division by zero$"):
        load_workload(path)
