"""Links between pages, and the pages that the source names, exist."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def git(*args):
    done = subprocess.run(["git", *args], cwd=ROOT, check=True, capture_output=True, text=True)
    return done.stdout.splitlines()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(target, page):
    name, _, anchor = target.partition("#")
    path = page.parent / name if name else page
    return path.exists() and (not anchor or anchor in anchors(path))


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def test_links_resolve():
    pages = [ROOT / name for name in git("ls-files", "*.md")]
    found = [(page, target) for page in pages for target in links(page)]
    assert found
    assert [(page, target) for page, target in found if not resolves(target, page)] == []


def test_pages_that_the_source_names_exist():
    page = r"\b(docs|reports)/[a-z0-9/_-]+\.md(#[a-z0-9_-]+)?"
    found = git("grep", "-IoE", page, "--", ":!*.md")
    assert found
    assert [hit for hit in found if not resolves(hit.split(":")[-1], ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    pages = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()
