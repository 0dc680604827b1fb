"""Instructions and models are versions of the policy, however they changed."""

from worlds import model

from safla.runtime import adoption
from safla.service.agents import held_by


def echo(**options):
    """Answers with the first line of its instructions."""
    return model(lambda ask: ask.messages[0]["content"].splitlines()[0], **options)


def changes(agent):
    return [(row["version"], row["change"], row["text"], row["reason"]) for row in agent.policy().versions()]


def test_a_change_outside_a_trial_is_a_version_that_can_be_rolled_back(make, caplog):
    make("Old.", model=echo()).ask("one")
    assert changes(make("Old.", model=echo())) == []
    agent = make("New.", model=echo(name="other"))
    assert [agent.ask(task).text for task in ("two", "three")] == ["New.", "New."]
    assert changes(agent) == [
        (1, "instructions", "New.", "changed outside a trial"),
        (2, "model", "other", "changed outside a trial"),
    ]
    assert "instructions changed with no trial" in caplog.text
    agent.policy().rollback(0)
    # The first model was an object that this agent was not given.
    assert (agent.ask("four").text, agent.ask("four").source) == ("Old.", "other")
    agent.policy().rollback(2)
    assert agent.ask("five").text == "New."


def test_what_was_adopted_holds_in_other_processes_and_in_runs(make):
    serving = make("Old.", model=echo())
    serving.ask("one")
    adoption.adopt(held_by(make("Old.", model=echo())).context(None), "instructions", "Better.", "promoted")
    assert serving.ask("two", scope="tenant").text == "Better."
    restarted = make("Old.", model=echo())
    assert restarted.run([{"text": "three", "label": "Better."}]).mean_reward == 1
    assert len(changes(restarted)) == 1
    assert restarted.run([{"text": "four", "label": "Old."}], instructions="Old.").mean_reward == 1
    assert make("Mine.", model=echo()).ask("five").text == "Mine."
    assert serving.ask("six").text == "Better."


def test_first_settings_and_frozen_agents_make_no_version(make):
    make("").remember([{"text": "one", "label": "a"}])
    make("Old.", model=echo()).ask("two")
    frozen = make("Trying.", model=echo(), learning={"enabled": False})
    assert (frozen.ask("three").text, changes(frozen)) == ("Trying.", [])


def test_the_command_line_says_when_it_replaces_the_stored_prompt(safla):
    embeddings = "--set=models.embeddings=safla.testing:word_embeddings"
    assert "version" not in safla("ask", "one", embeddings, "--set=instructions=Old.").stderr
    assert "rollback 0" in safla("ask", "two", "--set=instructions=New.").stderr
    assert "instructions: Old." in safla("lessons", "rollback", 0).stdout
    assert "version" not in safla("ask", "three").stderr
