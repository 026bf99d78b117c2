"""Our model beside TVM's XGBModel, both trained on the same sample of the GPU data."""

import dataclasses

from common import GPU_RECIPE, RESULTS, publish

from loopcast.base.progress import Progress
from loopcast.evaluation import report
from loopcast.evaluation.evaluate import Plan, evaluate
from loopcast.model.corpus import load_corpus

# TVM's features take a replay of each record, which limits the sample.
RECORDS = 64
RECIPE = dataclasses.replace(GPU_RECIPE, steps=4000)


def main() -> None:
    quiet, parts = Progress(quiet=True), []
    corpus = load_corpus(RECIPE.data, quiet)
    for split, title in [("workload", "Unseen workloads"), ("device", "On an unseen GPU")]:
        result = evaluate(Plan(RECIPE, split, xgboost=True, limit=RECORDS), quiet, corpus)
        result["summary"] = [x for x in result["summary"] if "random sample" not in x["set"]]
        parts += [f"## {title}", report.table(result)]
    report.plot(result, RESULTS / "gpu_baseline.png")
    publish(
        "gpu_baseline",
        "Beside XGBModel",
        f"Both are trained on the same {RECORDS} records of each training workload.",
        *parts,
        "![On an unseen GPU](gpu_baseline.png)",
    )


if __name__ == "__main__":
    main()
