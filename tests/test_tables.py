import csv
import io
import json
import tracemalloc
from collections import Counter
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safla.errors import InputError
from safla.files.rows import Row
from safla.files.tables import Table
from safla.files.text import read_text

quick = settings(derandomize=True, database=None, deadline=None, max_examples=80)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
WANTED = ("text", "label", "question", "feedback")


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def write(content, name="data.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def rows(path, wanted=WANTED):
    return [row.values for row in Table(path, wanted=wanted)]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(save, encoding, end):
    text = 'name = "café"\nprice = "€5"\n'
    assert read_text(save(text.replace("\n", end).encode(encoding))) == text


def test_an_accent_far_down_a_file_decides_its_encoding(save):
    assert read_text(save(b"plain\n" * 20_000 + b"caf\xe9")).endswith("café")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["é\n", "€5\n", "«où»\n", "text,label\n€5,a\n", "\x1b[31mrouge\x1b[0m é\n"])
def test_a_very_short_or_untidy_file_is_read_right(save, text, encoding):
    assert read_text(save(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_long_file_of_wide_characters_is_read_whole(save, encoding):
    text = "a 我的卡丢了 😀\n" * 50_000
    assert read_text(save(text.encode(encoding))) == text


def test_a_line_in_another_encoding_is_named_however_far_down_it_is(save):
    with pytest.raises(InputError, match="line 200002: this line is not UTF-8"):
        Table(save(("text\n" + "café\n" * 200_000).encode() + b"caf\xe9\n"))


@pytest.mark.parametrize("read", [read_text, Table])
def test_a_path_that_is_not_a_text_file_says_what_it_is(read, save, tmp_path):
    for path, message in [
        (tmp_path / "absent.csv", "does not exist"),
        (tmp_path, "is a folder"),
        (save(bytes(range(256)) * 4, "blob"), "not a text file"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)


@pytest.mark.parametrize("wanted", [WANTED, ()])
@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a, b",NA\n007,x',
        "text;label\na, b;NA\n007;x\n",
        "text\tlabel\na, b\tNA\n007\tx\n",
        "sep=|\ntext|label\na, b|NA\n007|x\n",
        ' text , label\n "a, b", NA\n007 , x\n',
        "Feedback\nMarch, week 2\n\ntext;label\na, b;NA\n007;x\n",
        'Tickets,,\n,,\ntext,label,\n"a, b",NA,\n,,\n\n007,x,\n',
        ',text,label\n0,"a, b",NA\n1,007,x\n',
        'text,label\n"a, b",NA\n\ufefftext,label\n007,x\n',
        '```csv\ntext,label\n"a, b",NA\n007,x\n```\n',
        '{"text": "a, b", "label": "NA"}\n\n{"label": "x", "text": "007"}\n',
        '[\n {"text": "a, b", "label": "NA"},\n {"text": "007",\n  "label": "x"}\n]',
    ],
)
def test_a_table_is_the_same_however_it_was_laid_out(save, content, wanted):
    assert rows(save(content), wanted) == [{"text": "a, b", "label": "NA"}, {"text": "007", "label": "x"}]


def test_wanted_names_find_a_header_below_rows_as_wide_as_it(save):
    assert rows(save("Exported,Monday\nBy,me\ntext,label\na,b\n")) == [{"text": "a", "label": "b"}]


def test_a_label_that_is_a_wanted_name_is_not_taken_for_the_header(save):
    assert len(rows(save("message,kind\nhello,greeting\nwhy,question\nbye,greeting\n"))) == 3


@pytest.mark.parametrize("wanted", [WANTED, ()])
def test_a_single_column_keeps_its_commas(save, wanted):
    path = save('text\nhello, world\nwell, no; yes\n"quoted, too"\n')
    assert rows(path, wanted) == [{"text": t} for t in ("hello, world", "well, no; yes", "quoted, too")]


def test_a_tsv_file_without_quoting_keeps_its_quotes(save):
    assert rows(save('text\tlabel\n"Hi" she said\ta\n', "a.tsv")) == [{"text": '"Hi" she said', "label": "a"}]


def test_rows_know_their_lines_and_can_be_read_again(save):
    table = Table(save('Title\r\ntext,label\r\n"a\r\nb",x\r\n\r\nc\r\n'), wanted=WANTED)
    expected = [Row(3, {"text": "a\nb", "label": "x"}), Row(6, {"text": "c", "label": ""})]
    assert list(table) == list(table) == expected
    assert len(table) == 2


def test_json_rows_keep_their_types_and_their_own_keys(save):
    table = Table(save('{"a": 1}\n{"b": [true], "a": null}\n', "a.jsonl"))
    assert table.columns == ["a", "b"]
    assert list(table) == [Row(1, {"a": 1}), Row(2, {"a": None, "b": [True]})]


def test_a_column_is_found_however_its_name_is_spelled(save):
    table = Table(save(" Expected Answer ,id,_id\na,b,c\n"))
    assert table.column("expected_answer") == table.column("EXPECTED-ANSWER") == "Expected Answer"
    assert (table.column("_id"), table.column("other")) == ("_id", None)
    with pytest.raises(InputError, match="could be"):
        table.column("ID")


@pytest.mark.parametrize("shape", ["text,label\n{},a\n", '[{{"text": "{}"}}]'])
def test_a_very_long_field_is_read_whole(save, shape):
    assert rows(save(shape.format("x" * 300_000)))[0]["text"] == "x" * 300_000


@pytest.mark.parametrize("array", [False, True])
def test_a_large_file_is_streamed(save, array):
    line = json.dumps({"text": "x" * 400, "ok": True})
    path = save("[" + ",\n".join([line] * 5000) + "]" if array else "text\n" + ("x" * 400 + "\n") * 5000)
    tracemalloc.start()
    try:
        table = Table(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert [row.line for row in table] == list(range(1, 5001) if array else range(2, 5002))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("text,label\na,b\nc, d,e\n", "a.csv", "line 3: column 3"),
        ("text,label,,\nc, d,e,\n", "a.csv", "line 2: column 3"),
        ("a,b\n1,2,3\n4,5,6\n", "a.csv", "line 2: column 3"),
        ("text\na,b\nc,d\n", "a.csv", "line 2: column 2"),
        ('text,label\n"a,b\nc,d\n', "a.csv", "line 2: a quote is not closed"),
        ('text\tlabel\n"a\tb\n"c"\td\n', "a.tsv", "line 2: a quote is not closed"),
        ('text,label\n"a" b,c\n', "a.csv", "line 2: text follows a closing quote"),
        ("text,label,Label\na,b,c\n", "a.csv", "line 1: two columns"),
        ("text,label\na\0,b\n", "a.csv", "line 2: a NUL"),
        ("text\ncafé\n".encode() + b"caf\xe9\n", "a.csv", "line 3: this line is not UTF-8"),
        ("text\n посылка пришла\n".encode("cp1251"), "a.csv", "line 2: this is neither"),
        ("text\nabc\n".encode("utf-16")[:-1], "a.csv", "cut short"),
        ("", "a.csv", "is empty"),
        (" \n\n", "a.jsonl", "is empty"),
        ("text,label\n", "a.csv", "no rows"),
        ("[]", "a.json", "no rows"),
        ('{"a": 1}\n{"a": \n', "a.jsonl", "line 2: this is not valid JSON"),
        ('{"a": 1}\n5\n', "a.jsonl", "line 2: this row is not a JSON object"),
        ('{"a": 1}\n{"A": 1}\n', "a.jsonl", "line 2: two columns"),
        ('{"a": 1, "a": 2}', "a.jsonl", "line 1: the key 'a' appears twice"),
        ('{"a": NaN}', "a.jsonl", "line 1: NaN"),
        ('{"a": "\\ud83d"}', "a.jsonl", "line 1: .* half of a character"),
        ('[{"a": 1},\n{"a":\n oops}]', "a.json", "line 3: this is not valid JSON"),
        ('[{"a": 1},\n{"a": 2}', "a.json", "line 2: .*closing"),
        ('[{"a": 1}]\n[{"a": 2}]', "a.json", "line 2: text follows"),
        (b"PK\x03\x04", "a.xlsx", "nor a whole workbook"),
        (b"PK\x03\x04", "a.ods", "Save it as xlsx or CSV"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_its_line(save, content, name, message):
    with pytest.raises(InputError, match=message) as error:
        Table(save(content, name), wanted=WANTED)
    assert name in str(error.value)
    assert "\n" not in str(error.value)


def test_the_demo_has_thirty_different_tickets_for_each_of_twelve_teams():
    tickets = rows(Path(str(files("safla.demo") / "tickets.csv")))
    assert list(Counter(ticket["label"] for ticket in tickets).values()) == [30] * 12
    assert len({ticket["text"] for ticket in tickets}) == 360


cells = st.text('ab0é ,;|\t"\n', min_size=1, max_size=8).map(str.strip).filter(bool)


@quick
@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(ENCODINGS),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([WANTED, ()]),
)
def test_what_a_csv_writer_wrote_is_read_back(save, data, delimiter, encoding, quoting, wanted):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("text", "label"), *data])
    assert rows(save(text.getvalue().encode(encoding)), wanted) == [{"text": a, "label": b} for a, b in data]


@quick
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), st.none() | st.integers() | st.text(), min_size=1), min_size=1),
    st.booleans(),
)
def test_what_a_json_writer_wrote_is_read_back(save, data, array):
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in data)
    assert rows(save(json.dumps(data, indent=1) if array else lines, "a.json")) == data


@quick
@given(st.binary(max_size=40) | st.text('a,;"\n\t []{}:\\', max_size=40))
def test_any_file_gives_rows_or_an_input_error(save, content):
    try:
        assert rows(save(content))
    except InputError as error:
        assert "\n" not in str(error)
