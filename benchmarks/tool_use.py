"""Tools with a real model, on two-hop questions; and document search alone.

python benchmarks/tool_use.py DATA search
python benchmarks/tool_use.py DATA hotpot --model openai/NAME --api-base URL
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import real_model
from common import fresh, share, table

from safla import Tools
from safla.config import Models
from safla.models import embeddings
from safla.tools.documents import Library
from safla.tools.workspace import Workspace


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def write_pages(questions: list[dict[str, Any]], folder: Path) -> None:
    pages = {title: "".join(sentences) for question in questions for title, sentences in question["context"]}
    for title, text in pages.items():
        name = re.sub(r"[^\w ().,'-]", "_", title).strip(". ")
        Path(folder, f"{name}.md").write_text(f"# {title}\n{text}", encoding="utf-8")


def search(questions: list[dict[str, Any]], pages: Path) -> None:
    embed = embeddings.configured(Models())
    index = Library(Workspace(str(pages)), embed.many, pages / ".safla" / "cache.db").index()
    methods = {
        "Vectors": lambda query, count: index.by_vectors(query)[:count],
        "Keywords": lambda query, count: index.by_keywords(query)[:count],
        "Merged": lambda query, count: index.merged(query)[:count],
        "Merged, with links (`search_documents`)": index.search,
    }

    def recall(method: Any, count: int) -> str:
        hits = [
            title in {index.passages[number].title for number in method(question["question"], count)}
            for question in questions
            for title in {title for title, _ in question["supporting_facts"]}
        ]
        return share(hits.count(True), len(hits))

    rows = ([name, recall(method, 4), recall(method, 10)] for name, method in methods.items())
    table([f"Search of {len(index.passages):,} passages", "Supporting pages in the top 4", "in the top 10"], rows)


def worked(options: argparse.Namespace, name: str, environment: Any) -> list[Any]:
    frozen = {"models": {"native_tools": not options.json_calls}, "learning": {"enabled": False}, "choices": False}
    with fresh(model=real_model.CachedModel(options), **frozen) as agent:
        result = agent.run(environment, concurrency=options.jobs)
        # A weak model can give five unreadable replies in a row, which stops a run until it is resumed.
        while result.stop_reason in ("unusable_replies", "blocked"):
            result = agent.resume()
    endings = ", ".join(f"{ending} {count}" for ending, count in result.endings.items())
    return [name, result.episodes, f"{result.mean_reward:.3f}", result.model_calls, result.tool_calls, endings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=["search", "hotpot"])
    parser.add_argument("--json-calls", action="store_true", help="for a model without native tool calls")
    real_model.add_arguments(parser, required=False)
    options = parser.parse_args()
    questions = lines(options.data / "hotpotqa" / "questions.jsonl")

    def hotpot(pages: Path) -> list[Any]:
        rows = [{"question": row["question"], "answer": row["answer"]} for row in questions[:15]]
        searching = Tools(
            path=rows, documents=pages, tools=["search_documents"], scorer="f1", criticality="exploratory", max_steps=3
        )
        return worked(options, "HotpotQA (F1), document search", searching)

    with tempfile.TemporaryDirectory() as folder:
        write_pages(questions, Path(folder))
        if "search" in options.parts:
            search(questions, Path(folder))
        if options.model and "hotpot" in options.parts:
            table(["Task", "Rows", "Score", "Model calls", "Tool calls", "Endings"], [hotpot(Path(folder))])


if __name__ == "__main__":
    main()
