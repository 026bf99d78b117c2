"""A whole model's explanation as text. Its tables are also the page's."""

from loopcast.base.progress import duration
from loopcast.base.terminal import printable, table
from loopcast.wording.explanations import Result, advice_lines, machine, prediction, times

# A terminal gets the heaviest rows. The page and the JSON have all.
_MOST_ROWS, _MOST_CAUSES, _MOST_OPERATORS = 25, 8, 5
_LEAST_SHARE = 0.005
_LONGEST_NAME = 56


def seconds_of(entry: Result) -> float:
    """Measured if it was."""
    measured = entry["measured_seconds"]
    return entry["predicted_seconds"] if measured is None else measured


def _part(seconds: float, whole: float) -> str:
    return f"{seconds / whole:.1%}" if whole else ""


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _shortened(name: str) -> str:
    """The end of a path says the most."""
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def operators(layer: Result) -> str:
    names = [each["operator"] for each in layer["nodes"]]
    more = len(names) - _MOST_OPERATORS
    return " ".join(names if more < 2 else [*names[:_MOST_OPERATORS], f"and {more} more"])


def headline(result: Result) -> list[str]:
    model, roofs = result["model"], result["model"]["roofline"]
    measured, seconds = model["measured_seconds"], seconds_of(model)
    times = prediction(model)
    if measured:
        times += f", {duration(measured)} measured ({duration(model['kernel_seconds'])} in kernels)"
    counts = " and ".join(_counted(len(model[f"{each}s"]), each) for each in ("layer", "kernel"))
    lines = [f"{model['name']} on {machine(result)}: {times}. It has {counts}."]
    if model["operations"] and seconds:
        clock = model["clock_hz"]
        lines.append(
            f"It {'reaches' if measured else 'is predicted to reach'} "
            f"{model['operations'] / seconds / 1e9:,.1f} GFLOP/s, or {model['share_of_peak']:.1%} "
            f"of the multiply-adds' peak: {roofs['operations_per_second'] / 1e9:,.0f} GFLOP/s at "
            + (f"the measured {clock / 1e9:.2f} GHz." if clock else "the nominal clock.")
        )
    lines.append(f"With each kernel at its roof it would take {duration(model['roof_seconds'])}.")
    if model["weight_bytes"]:
        rate = f"a nominal {roofs['bytes_per_second'] / 1e9:,.0f} GB/s"
        lines[-1] += f" Its weights come from {roofs['level']}, at {rate}."
    if model["estimated"]:
        lines.append("Some counts are estimates, as a size or a condition is not known ahead.")
    if model["untraced_reason"]:
        lines.append(f"Its layers have the names of kernels, as {model['untraced_reason']}.")
    if reason := model["unmeasured_reason"]:
        why = "for the same reason" if reason == model["untraced_reason"] else f"as {reason}"
        lines.append(f"The model's times are predictions, {why}.")
    return lines


def tally_rows(model: Result, entries: list[Result]) -> tuple[list[list[str]], set[int]]:
    """A header and a row for each layer or kernel, with no names; and the columns of numbers."""
    is_measured = model["measured_seconds"] is not None
    header = ["Share", "Predicted", *["Measured"] * is_measured, "Calls", "GFLOP/s", "Of peak"]
    rows = [[*header, "Of roof", "Bound", "Largest gain"]]
    for each in entries:
        seconds, gain = seconds_of(each), next(iter(each["gains"]), None)
        computes = each["operations"] and seconds
        rows.append(
            [
                f"{each['share']:.1%}",
                duration(each["predicted_seconds"]),
                *[duration(seconds)] * is_measured,
                f"{each['calls']:.4g}",
                f"{each['operations'] / seconds / 1e9:,.1f}" if computes else "",
                f"{each['share_of_peak']:.0%}" if computes else "",
                f"{each['share_of_roof']:.0%}" if seconds else "",
                each["bound"],
                f"{gain['remedy']} {duration(gain['seconds'])}" if gain else "",
            ]
        )
    return rows, {*range(len(header) + 1)}


def cause_rows(model: Result) -> list[list[str]]:
    total = model["predicted_seconds"]
    return [
        [_part(c["seconds"], total), duration(c["seconds"]), c["group"], c["term"], c["text"]]
        for c in model["causes"][:_MOST_CAUSES]
        if c["seconds"] >= _LEAST_SHARE * total
    ]


def gain_rows(model: Result) -> list[list[str]]:
    """Each with the layer that has the most of it."""
    rows, total = [], seconds_of(model)
    for gain in (each for each in model["gains"] if each["seconds"] >= _LEAST_SHARE * total):
        parts = [
            (own["seconds"], layer["name"])
            for layer in model["layers"]
            for own in layer["gains"]
            if own["remedy"] == gain["remedy"]
        ]
        most = max(parts, key=lambda part: part[0], default=(0, ""))[1]
        seconds = gain["seconds"]
        rows.append([_part(seconds, total), duration(seconds), gain["remedy"], gain["text"], most])
    return rows


def _heaviest(model: Result, key: str) -> list[str]:
    ranked = sorted(model[key], key=lambda each: -each["share"])
    shown, rest = ranked[:_MOST_ROWS], ranked[_MOST_ROWS:]
    (header, *rows), numbers = tally_rows(model, shown)
    header += ["Layer", "Nodes"] if key == "layers" else ["Kernel", "Schedule"]
    for row, each in zip(rows, shown, strict=True):
        if key == "layers":
            row += [_shortened(each["name"]), operators(each)]
        else:
            row += [each["name"], each["status"]]  # In full, for --task.
    share = sum(each["share"] for each in rest)
    more = [f"  {share:.1%} is in {len(rest)} lighter {key}, which --html and --json list."]
    return table([header, *rows], numbers) + more * bool(rest)


def explanation(result: Result) -> str:
    model = result["model"]
    gains = [[*row[:4], row[4] and f"most in {_shortened(row[4])}"] for row in gain_rows(model)]
    lines = [
        *headline(result),
        *["", "Layers, the heaviest first:", *_heaviest(model, "layers")],
        *["", "Kernels, with all their calls:", *_heaviest(model, "kernels")],
        *["", "Causes of the predicted time, each with its largest case:"],
        *table(cause_rows(model), {0, 1}),
        *["", "What could still be gained, at most:", *table(gains, {0, 1})],
    ]
    lines += ["", f"The heaviest kernel, on its own, is {result['name']}: {times(result)}."]
    lines += ["--task KERNEL shows a kernel's loops and causes."]
    return printable(lines + advice_lines(result))
