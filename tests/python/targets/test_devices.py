import dataclasses
import json
import os
import re
import shutil
import subprocess

import pytest
import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

import loopcast
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.stock_rules import make_context
from loopcast.model.network import SHIPPED_WEIGHTS
from loopcast.search.sketches import Sketches, Task
from loopcast.targets.devices import describe_device, gpu_table, nearest_gpu
from loopcast.targets.hardware import cuda_target, target_settings
from support import CPU, GPU, ROOT, context_for, module_of, python, sample

A100, LIMIT = "nvidia/nvidia-a100", "max_shared_memory_per_block"


def test_the_manual_gives_each_number_of_the_table_with_a_source():
    rows = re.findall(
        r"^\| `(.*)` \| (\w+) \| (.*) \|$", (ROOT / "src/features/gpu_table.md").read_text(), re.M
    )
    assert [row[0] for row in rows] == [*gpu_table()] and len(rows) == 19
    units = [1, 1e6, 1, 1, 1, 1, 1, 1, 1, 1024, 1024, 1024, 1e9]
    for name, arch, cells in rows:
        numbers = re.findall(r"(\d+) \[[^]]+\]", cells)
        documented = [int(number) * unit for number, unit in zip(numbers, units, strict=True)]
        assert [*gpu_table()[name].values()] == ["gpu", name, arch, *documented]


def test_names_that_are_tags_have_tvms_architecture():
    tags = set(map(str, tvm.target.list_tags())) & set(gpu_table())
    assert len(tags) >= 11
    for tag in tags:
        assert tvm.target.Target(tag).attrs["arch"].rstrip("a") == gpu_table()[tag]["arch"]


@pytest.mark.parametrize("name", ["nvidia/nvidia-a10", "A10", " nvidia-a10", "NVIDIA A10"])
def test_a_name_may_be_short(name):
    assert describe_device(name)["name"] == "nvidia/nvidia-a10"


@pytest.mark.parametrize(
    ("arch", "name", "kibibytes"),
    [
        ("sm_61", "t4", 48),
        ("sm_70", "v100", 96),
        ("sm_75", "t4", 64),
        ("sm_87", "3080", 99),
        ("sm_90a", "h100", 227),
        ("sm_103", "b200", 227),
        ("sm_120", "5090", 99),
        ("sm_121a", "5090", 99),
    ],
)
def test_an_architecture_gets_a_chip_of_its_kind_and_its_shared_memory(arch, name, kibibytes):
    assert nearest_gpu(arch) == describe_device(name)
    assert cuda_target({"kind": "cuda", "arch": arch}).attrs[LIMIT] == kibibytes * 1024


def test_a_limit_that_the_user_gives_stands():
    settings = target_settings(json.dumps({"kind": "cuda", "arch": "sm_80", LIMIT: 32768}))
    assert cuda_target(settings).attrs[LIMIT] == 32768


def test_tvms_own_space_keeps_to_static_shared_memory():
    module, target = module_of("gemm:m=2048,n=2048,k=2048"), cuda_target(target_settings(A100))
    context = make_context(module, target)
    assert context.target.attrs[LIMIT] == 49152 < target.attrs[LIMIT]
    spaces = context.generate_design_space()
    tasks = [Task(module, each, Task.of(context).postprocs, 1) for each in (target, context.target)]
    tighter = Task(module, Target({**target.export(), LIMIT: 40000}), tasks[0].postprocs, 1)
    wide, static, tight = (
        [bool(sketches.apply(0, [], seed)[1]) for seed in range(2000)]
        for sketches in (Sketches(task, spaces) for task in [*tasks, tighter])
    )
    assert wide == static != tight


def test_what_was_stored_with_the_static_limit_is_of_the_same_device(tmp_path):
    row = read_measurements([ROOT / "tests" / "released" / "imported.parquet"])[0]
    stored = json.loads((ROOT / "tests" / "released" / "cuda" / "summary.json").read_text())
    now = cuda_target({"kind": "cuda", "arch": "sm_80"})
    assert stored["target"][LIMIT] == 49152 < now.attrs[LIMIT]
    then, other = json.dumps(stored["target"]), str(cuda_target({"kind": "cuda", "arch": "sm_86"}))
    devices = [dataclasses.replace(row, target=each).device for each in (then, str(now), other)]
    assert devices[0] == devices[1] != devices[2]
    shutil.copytree(ROOT / "tests" / "released" / "cuda", tmp_path / "cuda")
    database = ms.database.JSONDatabase(work_dir=str(tmp_path / "cuda"))
    (record,) = database.get_all_tuning_records()
    assert database.query_schedule(record.workload.mod, now, "main") is not None


def test_yaml_describes_any_other(tmp_path):
    path = tmp_path / "my card.yaml"
    path.write_text("Like: rtx 4090\nSMs: 170\nmemory-bytes-per-second: 1.79e12\n", "utf-8-sig")
    changed = {"name": "my card", "sms": 170, "memory_bytes_per_second": 1.79e12}
    assert describe_device(path) == describe_device("4090") | changed
    assert describe_device(ROOT / "configs" / "devices" / "a100-40gb.yaml")["kind"] == "gpu"
    for text, message in [
        ("like: a100\nwarp_size: 16", "32 or 64"),
        ("like: a100\nsms: 0", "sms is 0"),
        ("like: a100\nsm: 3", "Did you mean 'sms'"),
        ("sms: 3", "'arch' is missing"),
        ("like: A1000", "Did you mean 'nvidia/nvidia-a100'"),
        ("like: nvidia/nvidia-a1000", "Did you mean 'nvidia/nvidia-a100'"),
    ]:
        path.write_text(text)
        with pytest.raises(loopcast.InputError, match=message):
            describe_device(path)


def test_the_device_decides_the_score_and_must_fit_the_target(capfd):
    context = context_for(module_of("gemm:m=512,n=512,k=512"), GPU)
    batch = sample(context, 4)
    k80, h100, nearest = (
        loopcast.CostModel(d).predict(context, batch) for d in ("k80", "h100", "3080")
    )
    assert all(h100 > 2 * k80) and not capfd.readouterr().err
    if not tvm.cuda().exist:
        other = context_for(context.mod, tvm.target.Target("nvidia/nvidia-t4"))
        model = loopcast.CostModel()
        model.predict(other, batch)
        assert list(model.predict(context, batch)) == list(nearest)
        assert "takes it for nvidia/geforce-rtx-3080" in capfd.readouterr().err
    with pytest.raises(ValueError, match="does not fit a llvm target"):
        loopcast.CostModel("k80").predict(context_for(context.mod, CPU), batch)
    with pytest.raises(ValueError, match="weights are for a CPU"):
        loopcast.CostModel(weights=SHIPPED_WEIGHTS["cpu"]).predict(context, batch)
    with pytest.raises(loopcast.InputError, match="not for a GPU"):
        loopcast.CostModel("k80", weights=SHIPPED_WEIGHTS["cpu"])


MOCK_DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuDeviceGetName(char *name, int size, int device) { return !strcpy(name, "Mock"); }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  static const int told[] = {[75] = 8, [76] = 9, [16] = 46,
                             [13] = 2475000, [36] = 10501000, [37] = 192};
  return !(*value = attribute <= 76 ? told[attribute] : 0);
}
"""


def test_a_local_gpu_is_asked_through_the_driver(tmp_path):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=MOCK_DRIVER, text=True, check=True)
    script = "import json, loopcast.targets.devices as d; print(json.dumps(d.local_gpu()))"
    run = python("-c", script, env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)})
    told = {"name": "Mock", "sms": 46, "clock_hz": 2.475e9, "memory_bytes_per_second": 504.048e9}
    assert json.loads(run.stdout) == describe_device("4090") | told
