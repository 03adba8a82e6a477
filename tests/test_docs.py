"""The docs' examples run, their links lead somewhere, and the API page matches the code."""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastcf

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
PUBLIC = {name: getattr(fastcf, name) for name in fastcf.__all__ if name != "plots"} | {
    f"plots.{name}": getattr(fastcf.plots, name) for name in fastcf.plots.__all__
}


def pages_with(text):
    return [pytest.param(page, id=page.name) for page in sorted(PAGES) if text in PAGES[page]]


@pytest.mark.parametrize("page", pages_with("```python"))
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": page.stem}
    for block in re.findall(r"(?s)```python\n(.*?)```", PAGES[page]):
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in (PUBLIC[name].__doc__ or "")])
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(PUBLIC[name]):
        runner.run(example)
    plt.close("all")
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", pages_with("]("))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", PAGES[target])
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", [name for name in PUBLIC if not name.endswith("Warning")])
def test_the_api_page_gives_each_signature(name):
    given = inspect.signature(PUBLIC[name]).parameters.values()
    bare = str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))[1:-1]
    assert f"| `{name}` | " + (f"`{bare}` |" if bare else "|") in PAGES[ROOT / "docs" / "api.md"]
