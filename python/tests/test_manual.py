"""The Python examples in the README and the docs run as they are printed."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    page.name: blocks
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
}


@pytest.mark.parametrize("page", sorted(EXAMPLES))
def test_a_pages_examples_run(page):
    exec("".join(EXAMPLES[page]), {})
