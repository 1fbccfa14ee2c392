"""The manual's pages, and the commands in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    """Each as the words after `fedmerit`."""
    lines = (shlex.split(line.partition(" > ")[0], comments=True) for line in block.splitlines())
    return [words[1:] for words in lines if words[:1] == ["fedmerit"]]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
