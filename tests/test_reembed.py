"""A swapped embedder is refused, and `reembed` moves an agent to it."""

import numpy as np
import pytest
from recording import cast, ledgers
from worlds import WORDS, Switch, answer, call, model, stored_bytes, tickets, worker, write_csv

from safla import InputError, ModelError, StorageError, Tools
from safla.service.agents import held_by
from safla.testing import word_embeddings

VECTORS = "SELECT kind, vector FROM safla_entries WHERE vector IS NOT NULL ORDER BY id"
CARDS = [{"text": "lost card", "label": "cards"}, {"text": "new loan", "label": "loans"}]


def reversed_words(texts):
    return word_embeddings(texts)[:, ::-1]


def wide(texts):
    """Twice the width, and it finds any two texts rather alike."""
    words = word_embeddings(texts)
    words /= np.maximum(np.linalg.norm(words, axis=1, keepdims=True), 1e-9)
    return np.hstack([words, np.full(words.shape, 0.2)])


def unnamed(embed):
    """All of these have one name in the settings."""
    return lambda texts: embed(texts)


@pytest.mark.parametrize("other", [reversed_words, wide])
@pytest.mark.parametrize(
    "learn",
    [lambda agent: agent.remember(CARDS), lambda agent: agent.ask("lost card"), lambda agent: agent.teach("Be kind.")],
    ids=["cases", "an answer", "a lesson"],
)
def test_another_embedder_under_the_same_name_is_refused(make, sql, learn, other):
    learn(make(embeddings=unnamed(word_embeddings)))
    before = sql(VECTORS)
    swapped = make(embeddings=unnamed(other))
    for use in (lambda: swapped.ask("stolen card"), lambda: swapped.remember(CARDS), lambda: swapped.run(CARDS)):
        with pytest.raises(InputError, match="`safla reembed`"):
            use()
    assert sql(VECTORS) == before


def test_a_noisy_embedder_passes_and_is_checked_once(make):
    embedded = []

    def noisy(texts):
        embedded.extend(texts)
        return word_embeddings(texts) + np.random.default_rng(len(embedded)).normal(0, 0.02, (len(texts), 128))

    make(embeddings=unnamed(noisy)).remember(CARDS)
    agent = make(embeddings=unnamed(noisy))
    assert [agent.ask(task).text for task in ("my lost card", "a new loan")] == ["cards", "loans"]
    assert embedded.count("lost card") == 2


def work(agent):
    agent.remember(CARDS, scope="acme")
    agent.teach("Be kind.", scope="acme")
    agent.run(Tools(path=[{"text": "Add one and one.", "label": "2"}]))
    agent.run(tickets(8))


@pytest.mark.both
def test_the_vectors_are_those_that_the_new_model_would_have_written(make, sql):
    def agent(name, embeddings):
        scripted = worker(call("calculator", expression="1 + 1"), answer("2"), answer("cards"), lesson="Read it all.")
        return make(name=name, model=scripted, embeddings=embeddings, learning={"answer_from_memory": False})

    def vectors(name):
        return sql(VECTORS.replace("WHERE", "WHERE agent = ? AND"), name)

    work(agent("moved", word_embeddings))
    work(agent("native", reversed_words))
    native = vectors("native")
    assert [kind for kind, _ in native].count("lesson") == 2

    assert agent("moved", reversed_words).reembed() == len(native)

    assert vectors("moved") == native == vectors("native")


@pytest.mark.both
def test_the_command_moves_the_stored_settings_and_old_runs_can_be_forked(safla):
    write_csv("rows.csv", tickets(12))
    run = safla("run", "rows.csv", WORDS, "--json").json["run_id"]
    assert "`safla reembed`" in safla("ask", "pin", "--set=models.embeddings=test_reembed:wide", code=2).stderr
    assert safla("reembed", "test_reembed:wide", "--json").json["embeddings"] == "test_reembed:wide"
    assert safla("ask", "plastic card chip").stdout == "cards\n"
    assert safla("fork", run, "--at", 6, "--json").json["iterations"] == 12
    assert "`safla reembed`" in safla("ask", "pin", WORDS, code=2).stderr


@pytest.mark.both
def test_a_failure_part_way_changes_nothing(make, sql, monkeypatch):
    make().remember(CARDS)
    before = sql(VECTORS)

    def failing(texts):
        if "new loan" in texts:
            raise ModelError("The server is down.")
        return wide(texts)

    def interrupted(*_):
        raise KeyboardInterrupt

    with pytest.raises(ModelError, match="down"):
        make(embeddings=failing).reembed()
    moving = make(embeddings=wide)
    monkeypatch.setattr(held_by(moving).ledger, "insert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        moving.reembed()
    assert sql(VECTORS) == before
    assert make().ask("my lost card").text == "cards"


@pytest.mark.both
def test_what_is_learned_or_forgotten_during_the_move_stays_so(make, sql, db):
    old = make()
    secret = old.ask("the vault code of Ada")

    def meanwhile(texts):
        if "the vault code of Ada" in texts:
            old.forget(secret.id)
            old.remember(CARDS)
        return wide(texts)

    new = make(embeddings=meanwhile)
    assert new.reembed() == 2
    assert [kind for kind, _ in sql(VECTORS)] == ["case", "case"]
    assert b"vault code" not in stored_bytes(db)
    assert new.ask("my lost card").text == "cards"


@pytest.mark.both
def test_a_vector_that_was_made_before_the_move_is_not_written_after_it(make, sql):
    new = make(embeddings=unnamed(reversed_words))

    def overtaken(texts):
        if texts == ["stolen card"]:
            new.reembed()
        return word_embeddings(texts)

    old = make(embeddings=unnamed(overtaken))
    old.remember(CARDS)
    with pytest.raises(InputError, match="`safla reembed`"):
        new.ask("my lost card")
    for task in ("stolen card", "another card"):
        with pytest.raises(InputError, match="while this process had it open"):
            old.ask(task)
    assert len(sql(VECTORS)) == 2
    assert new.ask("a new loan please").text == "loans"


@pytest.mark.both
def test_a_live_run_is_not_moved(make):
    class Moving(Switch):
        def step(self, observation, action):
            with pytest.raises(StorageError, match="is live"):
                make(embeddings=wide).reembed()
            return super().step(observation, action)

    switch = Moving()
    make(model=model("on")).run(switch)
    assert switch.effects() == ["on"]


@pytest.mark.parametrize("name", ["narrow", "heir"], ids=["learned", "imported"])
def test_a_narrow_lesson_of_the_first_release_keeps_to_its_kind_of_task(make, name):
    ledgers.restore("narrow_lesson")
    agent = make(name=name, embeddings=wide)
    agent.reembed()
    assert "lending desk" in agent.advise(cast.TOPICS["loans"]).text
    assert "lending desk" not in agent.advise(cast.TOPICS["login"]).text


@pytest.mark.parametrize("ledger", ["repair", "privacy", "trial", "loops", "team", "counter"])
def test_moving_a_ledger_of_the_first_release_to_its_own_model_gives_the_same_vectors(sql, ledger):
    ledgers.restore(ledger)
    before = sql(VECTORS)
    for (name,) in sql("SELECT name FROM safla_agents"):
        with cast.agent(name) as agent:
            agent.reembed()
    for (kind, old), (_, new) in zip(before, sql(VECTORS), strict=True):
        assert np.allclose(np.frombuffer(old, "<f4"), np.frombuffer(new, "<f4"), atol=1e-6), kind


def test_a_paused_run_goes_on_after_the_move(make):
    approving = {"model": model("on"), "safety": {"ask": ["flip"]}}
    switch = Switch(2)
    assert make(**approving).run(switch).status == "waiting"
    moved = make(embeddings=wide, **approving)
    moved.reembed()
    moved.resume(environment=switch, approve=True)
    assert moved.resume(environment=switch, approve=True).status == "finished"
    assert switch.effects() == ["on", "on"]
