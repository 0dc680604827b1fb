"""Carrying a lesson's radius to another embedding model. Models differ in how alike they find any two texts."""

import numpy as np

from safla.learning.divergence import Vector
from safla.models.embeddings import Embedder

ALL_ALIKE = 0.999
UNRELATED_TEXTS = (
    "The tide came in before noon.",
    "Knead the dough until it is smooth.",
    "Who painted the ceiling of the chapel?",
    "Several moons orbit that planet.",
    "Her violin needs new strings.",
    "Badgers dig long tunnels under hedges.",
    "We walked along the glacier all afternoon.",
)
"""The two databases may share no task, but both can embed these. Exported files rest on them: never change them."""


def unrelated_similarity(embed: Embedder, anchor: Vector) -> float:
    return round(float(np.median([vector @ anchor for vector in embed.many(list(UNRELATED_TEXTS))])), 4)


def rescaled(radius: float, *, unrelated_there: float, unrelated_here: float) -> float:
    """The radius keeps its place between an unrelated text and the anchor itself."""
    if unrelated_there > ALL_ALIKE:
        return radius
    share = (radius - unrelated_there) / (1 - unrelated_there)
    return round(unrelated_here + share * (1 - unrelated_here), 4)
