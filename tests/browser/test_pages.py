"""The pages as Chromium lays them out."""

import html
import json
import re
import shutil
import subprocess

import pytest

import loopcast
from small_models import named_model

NAMES = [
    "</summary><img src=x onerror='document.title=1'><script>document.title=2</script>",
    "<b>bias</b>",
    "größe/" + "long_" * 60,
    "&amp;",
    "last",
]
# It looks into the page, which has no script of its own, from a frame around it.
PROBE = """<!doctype html><meta charset=utf-8>
<iframe src=page.html width=%d height=900 style="border:0"></iframe><pre></pre>
<script>
const frame = document.querySelector('iframe');
frame.onload = () => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const box = each => each.getBoundingClientRect();
  const inside = (a, b) => a.width > 0 && a.left >= b.left && a.right <= b.right
    && a.top >= b.top && a.bottom <= b.bottom;
  const closed = all('li').filter(each => each.checkVisibility()).length;
  all('summary').forEach(each => each.click());
  document.querySelector('pre').textContent = JSON.stringify({
    title: page.title,
    closed,
    nodes: all('li').filter(each => each.checkVisibility()).map(each => each.innerText),
    names: all('summary').map(each => each.innerText),
    hints: all('circle title').map(each => each.textContent),
    strays: all('circle').filter(each => !inside(box(each), box(each.ownerSVGElement))).length,
    colours: all('.bars div span').map(each => getComputedStyle(each).backgroundColor),
    foreign: all('script, img, b').length,
    loaded: frame.contentWindow.performance.getEntriesByType('resource').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        model = named_model(folder / "small.onnx", NAMES)
        loopcast.explain(model, threads=1, advice=0, measure=True, html=folder / "page.html")
    return folder


def seen_in_browser(folder, width):
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, names)), None)
    assert browser, "Install Chromium, as with: apt-get install chromium"
    (probe := folder / "probe.html").write_text(PROBE % width)
    # Containers give it no sandbox. It resolves no name, and so reaches nothing but these files.
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    options += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += [f"--user-data-dir={folder / 'profile'}", "--dump-dom", probe.as_uri()]
    run = subprocess.run([browser, *options], capture_output=True, text=True, timeout=120)
    found = re.search("<pre>(.+?)</pre>", run.stdout, re.DOTALL)
    assert found, run.stderr
    return json.loads(html.unescape(found[1]))


@pytest.mark.parametrize("width", [1280, 400])
def test_a_models_page_shows_its_layers_and_their_names_stay_text(folder, width):
    seen = seen_in_browser(folder, width)
    layers = [NAMES[0], NAMES[2], NAMES[3]]
    assert seen["title"] == "small.onnx" and seen["foreign"] == seen["loaded"] == 0
    assert seen["names"][:3] == layers
    assert seen["closed"] == 0 and [each.split(" ", 2)[2] for each in seen["nodes"]] == NAMES
    for name in layers:
        for kind in ("predicted", "measured"):
            assert any(h.startswith(name) and h.endswith(f"GFLOP/s {kind}") for h in seen["hints"])
    assert seen["strays"] == seen["overflow"] == 0
    assert len({*seen["colours"]}) == 3
