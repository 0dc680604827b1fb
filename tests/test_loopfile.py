import tomllib
from pathlib import Path

import jsonschema
import pytest
from worlds import ROOT, WORDS, tickets, write_csv

from safla import Agent, InputError
from safla.config import loopfile


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("instuctions = 'x'", "unknown key `instuctions`. Did you mean `instructions`?"),
        ("[budget]\nmax_iteration = 3", "`budget.max_iteration`. Did you mean `max_iterations`?"),
        ("[environment]\npath = 'a.csv'\nscorrer = 'f1'", "`environment.scorrer`. Did you mean `scorer`?"),
        ("[models]\npolicy = [{name = 'a', api_bas = 'x'}]", "`models.policy[1].api_bas`. Did you mean `api_base`?"),
        ("epsilon = 0.2", "It belongs in [learning]."),
        ("[budget]\nmax_tokens = -1", "`budget.max_tokens`: Input should be greater than 0"),
        ("[environment]\nkind = 'dataset'", "`environment.path`: is required"),
        ("[environment]\nkind = 'datset'", "kind must be dataset"),
        ("goals = [{id = 'G', description = 'x', check = '__import__(\"os\")'}]", "`goals[1].check`"),
        ("goals = [{id = 'G', description = 'x'}, {id = 'G', description = 'y'}]", "'G' is used twice"),
        ("strategies = ['terse']", "'terse' is not built in"),
        ("answer_schema = {type = 'objekt'}", "is not a JSON Schema"),
        ("answer_schema = {'$ref' = 'other.json'}", "must point inside the schema"),
        ("name = ", "is not valid TOML"),
    ],
)
def test_a_mistake_is_named(content, message):
    Path("loop.toml").write_text(content)
    with pytest.raises(InputError) as error:
        Agent.from_file("loop.toml")
    assert message in str(error.value)
    assert not Path(".safla").exists()


@pytest.mark.parametrize(
    "setting", ["api_base = 'http://u:sk-secret@localhost/v1'", "api_key_env = 'sk-secret'", "api_key = 'sk-secret'"]
)
def test_a_key_in_the_settings_is_refused_without_being_repeated(setting):
    Path("loop.toml").write_text(f"[models]\n{setting}")
    with pytest.raises(InputError) as error:
        Agent.from_file("loop.toml")
    assert "sk-secret" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_paths_are_relative_to_the_file_however_it_was_saved(safla, sql, encoding):
    Path("project").mkdir()
    write_csv("project/rows.csv", tickets(3))
    content = 'goals = ["Café."]\r\n[environment]\r\npath = "rows.csv"\r\n'
    Path("project/loop.toml").write_bytes(content.encode(encoding))
    assert safla("run", "project/loop.toml", WORDS, "--json").json["iterations"] == 3
    assert sql("SELECT description FROM goals") == [("Café.",)]


def test_set_reads_values_as_what_they_look_like():
    pairs = ["a.b=3", "a.c=false", "d=openai/gpt-5", "e=['x', 'y']", 'f={"g": 1}', "h=a=b"]
    expected = {"a": {"b": 3, "c": False}, "d": "openai/gpt-5", "e": ["x", "y"], "f": {"g": 1}, "h": "a=b"}
    assert loopfile.overrides(pairs) == expected


def test_the_schema_accepts_the_examples_and_refuses_an_unknown_key(safla):
    import json

    schema = json.loads(safla("schema").stdout)
    examples = list(ROOT.glob("examples/**/*.toml"))
    assert examples
    for path in examples:
        jsonschema.validate(tomllib.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"learning": {"epsilom": 1}}, schema)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", '```toml\nname = "kept"\n```\n'),
        ("a.toml", 'name\u00a0=\u00a0"kept"'),
        ("a.json", '```json\n{"name": "kept"}\n```'),
        ("a.json", '// Ours.\n{\n  // Its name.\n  "name": "kept"\n}'),
    ],
)
def test_a_loop_file_is_read_as_it_was_pasted(name, content):
    Path(name).write_text(content)
    assert loopfile.read_any(Path(name)) == {"name": "kept"}
