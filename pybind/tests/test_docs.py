"""Every example in the README and in docs/ runs, and every link leads somewhere."""

import re

import pytest

from doc_examples import PAGES, ROOT, examples
from forks import run_script


@pytest.mark.parametrize(("language", "code"), examples(PAGES))
def test_the_example_runs(language, code, run_example):
    run_example(language, code)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_demo_resumes():
    printed = run_script(ROOT / "examples/demo.py")
    assert printed.endswith("the same batches as the unbroken run\n")


def test_the_reference_is_current():
    made = run_script(ROOT / "docs/reference.py")
    assert made == (ROOT / "docs/reference.md").read_text(), "run docs/reference.py"
