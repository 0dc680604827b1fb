import numpy as np
import pytest

from safla.config import Models
from safla.models import embeddings
from safla.testing import word_embeddings


@pytest.mark.parametrize(
    ("opening", "whole"),
    [("card " * 20, True), ("card " * 509, True), ("card " * 510, False), ("한" * 30 + " 한" * 200, False)],
    ids=["short", "at the limit", "one token over", "few characters and many tokens"],
)
def test_the_default_model_reads_a_text_whole_just_where_its_last_word_counts(opening, whole):
    embed = embeddings.configured(Models())
    lost, stolen = embed.many([f"{opening} lost", f"{opening} stolen"])
    assert embed.reads_whole(f"{opening} lost") is whole
    assert np.array_equal(lost, stolen) is not whole


def test_another_embedder_reads_as_much_as_it_is_sent():
    embed = embeddings.Embedder(word_embeddings)
    assert embed.reads_whole("a " * 4000)
    assert not embed.reads_whole("a " * 4000 + "b")
