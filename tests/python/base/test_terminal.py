"""Tables keep a user's text as it is."""

from loopcast.base.terminal import table


def test_columns_are_aligned_by_their_width_on_screen():
    rows = [["1", "  indented", ""], ["100", "行列", "end"]]
    assert table(rows, {0}) == ["    1    indented", "  100  行列        end"]
    assert table([], set()) == []


def test_no_text_is_styled_wrapped_cut_or_obeyed(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    long = "word " * 2000 + "end"
    assert table([["[bold]a[/] :smile:"], ["a\n\x1b[2J\t"], [long]], set()) == [
        "  [bold]a[/] :smile:",
        r"  a\n\x1b[2J\t",
        f"  {long}",
    ]
