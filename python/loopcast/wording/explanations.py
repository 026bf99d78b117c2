"""The results of `explain` and `compare` as text."""

from typing import Any

from loopcast.base.progress import duration
from loopcast.base.terminal import printable, table

Result = dict[str, Any]

# Of the time, or of a difference. The rest is summed up in one line.
_LEAST_SHARE = 0.02
_MOST_CAUSES, _MOST_DIFFERENCES = 8, 3
_WIDEST_STATEMENT = 150


def machine(result: Result) -> str:
    threads = result["threads"]
    return result["device"] + (f", {threads} thread{'s' * (threads > 1)}" if threads else "")


def _obstacle(entry: Result) -> str:
    if entry["failure"]:
        return f"; not timed, as {entry['failure']}"
    return f"; unverified: {entry['unverified_reason']}" if entry["unverified_reason"] else ""


def prediction(entry: Result) -> str:
    text = f"{duration(entry['predicted_seconds'])} predicted"
    low, high = entry.get("interval_seconds") or (0, 0)
    return f"{text} (80% within {duration(low)} to {duration(high)})" if high else text


def times(entry: Result) -> str:
    text, measured = prediction(entry), entry["measured_seconds"]
    return text + (f", {duration(measured)} measured" if measured else "") + _obstacle(entry)


def gains(entry: Result) -> str:
    measured = entry["measured_speedup"]
    text = f"{entry['predicted_speedup']:.2f}x predicted"
    return text + (f", {measured:.2f}x measured" if measured else "") + _obstacle(entry)


def main_causes(account: Result) -> list[Result]:
    least = _LEAST_SHARE * account["predicted_seconds"]
    return [cause for cause in account["causes"][:_MOST_CAUSES] if cause["seconds"] >= least]


def main_differences(changes: list[Result]) -> list[Result]:
    least = _LEAST_SHARE * sum(abs(each["seconds"]) for each in changes)
    return [each for each in changes[:_MOST_DIFFERENCES] if abs(each["seconds"]) >= least]


def signed(seconds: float) -> str:
    return f"{'+' if seconds > 0 else '-'}{duration(abs(seconds))}"


def roofline(account: Result) -> str:
    roofs, seconds = (
        account["roofline"],
        account["measured_seconds"] or account["predicted_seconds"],
    )
    peak, rate = roofs["operations_per_second"], roofs["bytes_per_second"]
    memory = f"{rate / 1e9:,.0f} GB/s from {roofs['level']}"
    if not roofs["operations"] or not roofs["bytes"]:
        return f"It only moves data, at {roofs['bytes'] / seconds / 1e9:.3g} GB/s of {memory}."
    intensity, speed = roofs["operations"] / roofs["bytes"], roofs["operations"] / seconds
    roof = min(peak, intensity * rate)
    return (
        f"At {intensity:.3g} operations a byte its roof is {roof / 1e9:,.0f} GFLOP/s, set by "
        f"{'arithmetic' if roof == peak else memory}. It "
        f"{'reaches' if account['measured_seconds'] else 'is predicted to reach'} "
        f"{speed / 1e9:.3g} GFLOP/s, or {speed / roof:.1%} of that."
    )


def _was_checked(result: Result) -> bool:
    entries = [result.get("baseline", result), *result.get("schedules", [])]
    return any(each["verified"] or each["failure"] or each["unverified_reason"] for each in entries)


def caveats(result: Result) -> list[str]:
    lines = []
    if result.get("baseline", result)["estimated"]:
        lines.append(
            "Some counts are estimates: a size, a call or a condition is not known ahead, or is "
            "too intricate to count exactly."
        )
    if result["unmeasured_reason"]:
        reason = result["unmeasured_reason"]
        lines.append(
            f"The times are predictions, as {reason}. Results were checked on the PTX interpreter."
            if _was_checked(result)
            else f"These are predictions only: nothing was checked or timed, as {reason}."
        )
    return lines


def _nest(account: Result) -> list[str]:
    rows = []
    for line, following in zip(account["nest"], [*account["nest"][1:], None], strict=False):
        text, is_loop = line["text"], following and following["depth"] > line["depth"]
        text = text if len(text) <= _WIDEST_STATEMENT else text[: _WIDEST_STATEMENT - 3] + "..."
        share = f"{line['seconds'] / account['predicted_seconds']:.1%}"
        rows.append(
            [share, "  " * line["depth"] + text + ("" if is_loop else f"  # {line['name']}")]
        )
    return table(rows, {0})


def _causes(account: Result) -> list[str]:
    total, shown = account["predicted_seconds"], main_causes(account)
    parts = [[c["seconds"], c["group"], c["term"], c["block"], c["text"]] for c in shown]
    if others := account["causes"][len(shown) :]:
        parts.append(
            [sum(each["seconds"] for each in others), "", "", "", f"{len(others)} smaller"]
        )
    return table([[f"{s / total:.1%}", duration(s), *rest] for s, *rest in parts], {0, 1})


def edit_lines(edits: list[Result]) -> list[str]:
    """As Python. They need `printable`."""
    lines = []
    for number, each in enumerate(edits, 1):
        lines += [
            "",
            f"# {number}. {each['block']}: {each['text']}. {gains(each)}.",
            *each["lines"],
        ]
    return lines


def outcome(applied: Result) -> list[str]:
    """Of the edits that were applied in turn."""
    count, before = len(applied["edits"]), applied["original_seconds"]
    speed = f", against {duration(before)} before" if before and count else ""
    lines = [f"After {count} edit{'s' * (count != 1)}: {times(applied)}{speed}."]
    if applied["verified"]:
        places = {"interpreter": "the PTX interpreter", "emulator": "QEMU"}
        where = places.get(applied["verified_on"], "the device")
        lines.append(f"Verified on {where}: relative error {applied['error']:.2g}.")
    if applied["unmeasured_reason"]:
        lines.append(f"The edits were chosen by prediction, as {applied['unmeasured_reason']}.")
    return [*lines, f"It stopped as {applied['stop_reason']}."]


def advice_lines(result: Result) -> list[str]:
    if applied := result["applied"]:
        return [*edit_lines(applied["edits"]), "", *outcome(applied)]
    if (advice := result["advice"]) is None:
        return []
    if not advice:
        return ["", "No single edit is predicted to gain 5%."]
    title = "Advice. Paste one edit after your schedule `sch`, or let --apply N make several:"
    return ["", title, *edit_lines(advice)]


def explanation(result: Result) -> str:
    lines = [f"{result['name']} on {machine(result)}: {times(result)}.", *caveats(result)]
    lines += ["", "Loops, with their shares of the time:", *_nest(result)]
    lines += ["", "Causes:", *_causes(result), "", f"Roofline: {roofline(result)}"]
    return printable(lines + advice_lines(result))


def _check(entry: Result) -> str:
    if entry["failure"]:
        return f"FAILED: {entry['failure']}"
    return "same result" if entry["verified"] else f"unverified: {entry['unverified_reason']}"


def standings(result: Result) -> list[list[str]]:
    """A table, with its header."""
    rows = [["Schedule", "Predicted", "Speed-up", "Measured", "Speed-up", "Check"]]
    for each in [result["baseline"], *result["schedules"]]:
        row = [each["name"]]
        for kind in ("predicted", "measured"):
            seconds, gain = each[f"{kind}_seconds"], each.get(f"{kind}_speedup")
            row += [duration(seconds) if seconds else "", f"{gain:.2f}x" if gain else ""]
        rows.append([*row, "the baseline" if each is result["baseline"] else _check(each)])
    if result["measured"]:
        return rows
    return [row[:3] + row[5:] * _was_checked(result) for row in rows]


def contrasts(result: Result) -> list[tuple[str, list[Result]]]:
    """Titles, each with the causes that differ most."""
    pairs = [
        (f"{each['name']}, against {other}", main_differences(each[key]))
        for each in result["schedules"]
        for key, other in (("from_baseline", "the baseline"), ("from_fastest", result["fastest"]))
        if not each["failure"] and (key == "from_baseline" or each["from_baseline"])
    ]
    return [(title, changes) for title, changes in pairs if changes]


def comparison(result: Result) -> str:
    numbers = {1, 2, 3, 4} if result["measured"] else {1, 2}
    lines = [f"On {machine(result)}:", *table(standings(result), numbers)]
    lines += caveats(result)
    for title, changes in contrasts(result):
        rows = [[signed(each["seconds"]), each["term"], each["text"]] for each in changes]
        lines += ["", f"{title} (+ is time that it adds, - time that it saves):"]
        lines += table(rows, {0})
    return printable(lines)
