"""The page's source as one module and one style sheet, which is what both hosts take."""

import re
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import [^;]+ from "\./([\w.]+)";\n', re.MULTILINE)


def module(entry: str) -> str:
    """Return a module joined with those that it imports. They share one scope."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        text = static(name)
        for needed in _IMPORT.findall(text):
            if needed not in sources:
                add(needed)
        sources[name] = _IMPORT.sub("", text)

    add(entry)
    return "\n".join(sources.values())


def static(name: str) -> str:
    """Return one of the page's files."""
    return (_STATIC / name).read_text("utf-8")
