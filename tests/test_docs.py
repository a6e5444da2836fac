import re
import shutil

import pytest
from helpers import FORMAT_1_MODEL, REPOSITORY_ROOT

from docs.update_settings import OWNERS_BY_HEADING, PAGE_PATH, generate_page
from serving.common.settings import get_settings

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]
COMMAND_FLAGS = {
    prefix + name
    for owners in OWNERS_BY_HEADING.values()
    for owner in owners
    for name in get_settings(owner)
    for prefix in ("", "no")
}
# Flags that are not settings, flags of other programs, placeholders, and a removed flag.
OTHER_FLAGS = {
    "flagfile",
    "undefok",
    "precision",
    "flag",
    "logdir",
    "nthreads",
    "scenario",
    "seconds",
    "task",
    "name",
    "noname",
    "total",
}


@pytest.mark.parametrize("code", EXAMPLES)
def test_python_example_runs(code):
    shutil.copy(FORMAT_1_MODEL, "actor.onnx")
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_links_to_existing_files(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_mentions_only_defined_flags(page):
    names = set(re.findall(r"(?<![\w-])--([a-z_]+)", page.read_text("utf-8")))
    assert names - COMMAND_FLAGS - OTHER_FLAGS == set()


def test_settings_reference_is_current():
    assert PAGE_PATH.read_text("utf-8") == generate_page(), "run: python -m docs.update_settings"
