"""The axis ratios and lengths of five isophotes."""

import pandas as pd

from fusion.features.framing.outline import COLUMNS, LEVELS, outline
from fusion.model.modalities.pictured import Pictured
from fusion.model.modalities.registry import About, BranchSettings, register


@register
class Outline(Pictured):
    """Unlike morphometry it means the same on any kind of pixels, so a model for every survey can read it."""

    name, place = "outline", 15
    columns = COLUMNS
    branch = BranchSettings((64, 32), hidden_whole=0.05, hidden_value=0, joins_probe=True)
    colour_free = True
    measure = staticmethod(outline)

    def method(self, about: About, values: pd.DataFrame) -> str:
        return f"The inputs include the axis ratios and relative lengths of {len(LEVELS)} isophotes of each galaxy."
