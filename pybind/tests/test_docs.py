"""Every example in the README and in docs/ runs, and every link leads somewhere."""

import re

import pytest

from doc_examples import PAGES, ROOT, examples
from forks import run_script


@pytest.mark.parametrize(("language", "code"), examples(PAGES))
def test_the_example_runs(language, code, run_example):
    run_example(language, code)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_manual_is_short():
    pages = [page for page in PAGES if page != "docs/reference.md"]
    assert sum(len((ROOT / page).read_text().split()) for page in pages) <= 24_000


def test_troubleshooting_has_real_messages_and_all_variables():
    files = [*ROOT.glob("*/src/**/*.rs"), *ROOT.glob("pybind/python/**/*.py")]
    code = "".join(path.read_text() for path in files if "fuzz" not in path.parts)
    # A long string goes on in the next line.
    code = re.sub(r'\\\n\s*|"\n\s+f?"', "", code)
    messages, variables = (ROOT / "docs/troubleshooting.md").read_text().split("## Variables")
    phrases = re.findall(r"^\| `(.*?)` \|", messages, re.MULTILINE)
    assert phrases and [phrase for phrase in phrases if phrase not in code] == []
    assert set(re.findall(r"MDS_\w+", variables)) == set(re.findall(r'"(MDS_\w+)"', code))


def test_the_demo_resumes():
    printed = run_script(ROOT / "examples/demo.py")
    assert printed.endswith("the same batches as the unbroken run\n")


def test_the_reference_is_current():
    made = run_script(ROOT / "docs/reference.py")
    assert made == (ROOT / "docs/reference.md").read_text(), "run docs/reference.py"
