"""The manual's links."""

import re

from support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    text = prose_of(page)
    titles = (re.sub(r"\]\(.*?\)", "", each) for each in re.findall(r"(?m)^#+ (.*)", text))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [each.name for each in PAGES if each.name not in f"{readme} README.md"]
