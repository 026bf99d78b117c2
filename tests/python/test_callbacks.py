import re
from pathlib import Path

from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast import callbacks
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.schedules import replay
from support import CPU, module_of, tune_tir


@derived_object
class Neighbourly(ms.measure_callback.PyMeasureCallback):
    """A user's callback, which leaves a file of its own beside the first artifact."""

    def __init__(self):
        self.artifacts = []

    def apply(self, scheduler, task_id, candidates, built, ran):
        self.artifacts += [Path(each.artifact_path) for each in built if each.artifact_path]
        self.artifacts[0].with_name("notes.txt").touch()


@derived_object
class FailsEveryFourth(ms.builder.PyBuilder):
    def build(self, inputs):
        return [*loopcast.Builder().build(inputs[:-1]), ms.builder.BuilderResult(None, "no\nroom")]


def test_our_pieces_run_in_stock_tune_tir(tmp_path, capsys):
    module, mine, model = module_of("gemm:m=32,n=48,k=16"), Neighbourly(), loopcast.CostModel()
    table = tmp_path / "rows.parquet"
    model.save(tmp_path / "before")
    database = tune_tir(
        module,
        tmp_path,
        8,
        builder=FailsEveryFourth(),
        runner=loopcast.Runner(),
        cost_model=model,
        measure_callbacks=[
            mine,
            *callbacks.default(),
            callbacks.WriteParquet(table),
            ms.measure_callback.UpdateCostModel(),
        ],
    )
    rows = read_measurements([table])
    assert [row.failure for row in rows] == [None, None, None, "build_error"] * 2
    assert len(database) == 8
    best = min(rows, key=lambda row: row.seconds or 1)
    chosen = ms.tir_integration.compile_tir(database, module, CPU)
    assert (
        loopcast.Program(chosen).text() == loopcast.Program(replay(best.module, best.trace)).text()
    )

    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() != (tmp_path / "after").read_bytes()

    first, *others = mine.artifacts
    assert [path.name for path in first.parent.iterdir()] == ["notes.txt"]
    assert len(others) == 5 and not any(path.parent.exists() for path in others)
    first.with_name("notes.txt").unlink()
    first.parent.rmdir()

    lines = [
        line for line in capsys.readouterr().out.splitlines() if line.startswith("[main] Trial")
    ]
    assert lines[3] == "[main] Trial   4: build_error: no room"
    speeds = [re.findall(r"([\d.]+) GFLOP/s", line) for line in lines if "GFLOP" in line]
    assert float(speeds[-1][1]) == max(float(own) for own, _ in speeds)
    assert speeds[-1][1] == f"{2 * 32 * 48 * 16 / best.seconds / 1e9:.2f}"
