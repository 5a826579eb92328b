"""How a message's arguments are spelt on the command line."""

import re

_SPELLINGS = {
    r"`compensate=False`": "--compensate never",
    r"`compensate=True`": "--compensate always",
    r'`compensate="([^"]+)"`': r"--compensate \1",
    r"`clean=False`": "--no-clean",
    r"`interaction_levels`": "--interaction-levels",
    r"`trend='steps'`": "--trend-steps",
    r"`(unit|block)='([^']+)'`": r"--\1 \2",
    r"`cuts`": "--cut",
    r"`controls`": "--control",
    r"`anchors`": "--anchor",
    r"`(samples|panel|markers|cofactor|compensate|common|keep|grid|clusters|layout|seed|group"
    r"|levels|pair|block|color|device|overwrite|out|dataset|unit|covariates|trend|interaction"
    r"|method|gate|table|control|cut|labels|pooled|batch|anchor)(?:=True)?`": r"--\1",
}


def as_options(text: str) -> str:
    """Name the arguments in a message as options."""
    for pattern, option in _SPELLINGS.items():
        text = re.sub(pattern, option, text)
    return text
