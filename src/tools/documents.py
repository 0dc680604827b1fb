"""Document search: vectors and keywords merged, with links followed one hop."""

import hashlib
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from safla import processes
from safla.learning.divergence import Vector
from safla.models.embeddings import of_one_model
from safla.tools.definition import ToolError
from safla.tools.passages import Passage, split
from safla.tools.workspace import Workspace

NAME = "search_documents"
SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org", ".html", ".htm")
DEPTH = 50
"""How many passages each of the two rankings holds."""
RANK_OFFSET = 10
"""The larger it is, the less a first place counts for beside the others."""
MAX_KEYWORDS = 100
MAX_RESULTS = 20
MAX_TITLE_WORDS = 8
LEAST_NAME_LENGTH = 4
REMEMBERED_SEARCHES = 256
BATCH = 96
PROBE = "The quick brown fox jumps over the lazy dog."
"""Its vector is cached with the passages, and shows which model made theirs."""
PROBE_NAME = b"probe"

_WORD = re.compile(r"[^\W_]+")
_LINK = re.compile(r"\]\(<?([^)#>]+)|\[\[([^\]|#]+)")

Embed = Callable[[list[str]], list[Vector]]


class Found(str):
    """What the policy reads, with the sources that it may cite."""

    sources: list[str]


class Index:
    """Passages, searchable by meaning and by keyword. A search gives their positions in `passages`, the best first."""

    def __init__(self, passages: list[Passage], embed: Embed) -> None:
        self.passages = passages
        self._embed = embed
        self._vectors = np.array(embed([f"{passage.title}. {passage.text}" for passage in passages]))
        self._keywords = sqlite3.connect(":memory:", check_same_thread=False)
        self._keywords.execute("CREATE VIRTUAL TABLE p USING fts5(title, text, tokenize = 'porter unicode61')")
        rows = [(passage.title, passage.text) for passage in passages]
        self._keywords.executemany("INSERT INTO p VALUES (?, ?)", rows)
        self._named: dict[str, set[int]] = defaultdict(set)
        for number, passage in enumerate(passages):
            for name in _own_names(passage):
                self._named[name].add(number)

    def by_vectors(self, query: str) -> list[int]:
        return [int(number) for number in np.argsort(-self._closeness(query))[:DEPTH]]

    def by_keywords(self, query: str) -> list[int]:
        keywords = list(dict.fromkeys(_words(query)))[:MAX_KEYWORDS]
        if not keywords:
            return []
        # Each word is quoted, so that none is read as FTS5's own syntax.
        match = " OR ".join(f'"{word}"' for word in keywords)
        ranked = "SELECT rowid - 1 FROM p WHERE p MATCH ? ORDER BY bm25(p, 2, 1) LIMIT ?"
        return [number for (number,) in self._keywords.execute(ranked, [match, DEPTH])]

    def merged(self, query: str) -> list[int]:
        """Reciprocal rank fusion, which needs no common scale."""
        scores: dict[int, float] = defaultdict(float)
        for ranking in (self.by_keywords(query), self.by_vectors(query)):
            for rank, number in enumerate(ranking):
                scores[number] += 1 / (RANK_OFFSET + rank)
        return sorted(scores, key=lambda number: -scores[number])

    def search(self, query: str, count: int) -> list[int]:
        """The best passages. Up to half may be those that the first ones link to, which the query need not match."""
        ranked = self.merged(query)
        best = ranked[: (count + 1) // 2]
        linked = self._linked_from(best, query)[: count // 2]
        return list(dict.fromkeys([*best, *linked, *ranked]))[:count]

    def _closeness(self, query: str) -> Vector:
        closeness: Vector = self._vectors @ self._embed([query])[0]
        return closeness

    def _linked_from(self, numbers: list[int], query: str) -> list[int]:
        """Of each other document that these passages link to, the passage that is closest to the query."""
        closeness = self._closeness(query)
        sources = {self.passages[number].source for number in numbers}
        linked = []
        for number in numbers:
            for target in sorted(self._targets(self.passages[number]), key=lambda target: -closeness[target]):
                source = self.passages[target].source
                if source not in sources:
                    sources.add(source)
                    linked.append(target)
        return linked

    def _targets(self, passage: Passage) -> set[int]:
        names = [name for name in _mentioned_names(passage) if len(name) >= LEAST_NAME_LENGTH]
        return {number for name in names for number in self._named.get(name, ())}


class Library:
    """A folder of documents. It is indexed at the first search, and again when a file changes."""

    def __init__(self, folder: Workspace, embed: Embed, cache: Path) -> None:
        self._folder = folder
        self._embed = embed
        self._cache = cache
        self._lock = processes.new_lock()
        self._version: object = None
        self._index: Index | None = None
        self._searches: dict[tuple[str, int], Found] = {}

    def search_documents(self, query: str, count: int = 4) -> str:
        """Search the documents by meaning and by keyword. Each passage comes with its [source]."""
        count = min(max(count, 1), MAX_RESULTS)
        with self._lock:
            index = self.index()
            if (query, count) not in self._searches:
                if len(self._searches) == REMEMBERED_SEARCHES:
                    oldest = next(iter(self._searches))
                    del self._searches[oldest]
                passages = [index.passages[number] for number in index.search(query, count)]
                self._searches[query, count] = _cited(passages)
            return self._searches[query, count]

    def files(self) -> Iterator[Path]:
        return (file for file in self._folder.files() if file.suffix.lower() in SUFFIXES)

    def index(self) -> Index:
        files = list(self.files())
        version = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
        if self._index is None or version != self._version:
            passages = [passage for file in files for passage in self._passages(file)]
            if not passages:
                raise ToolError("There are no documents (.md, .txt, .rst or .html) to search.")
            self._index = Index(passages, self._cached)
            self._version = version
            self._searches = {}
        return self._index

    def _passages(self, file: Path) -> list[Passage]:
        """A file that cannot be read as text has none."""
        try:
            text = self._folder.text(file)
        except ToolError:
            return []
        return split(self._folder.name(file), text)

    def _cached(self, texts: list[str]) -> list[Vector]:
        """Passages are embedded once, across runs. A query comes alone, and is not kept."""
        if len(texts) == 1:
            return self._embed(texts)
        self._cache.parent.mkdir(parents=True, exist_ok=True)
        hashes = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
        with closing(sqlite3.connect(self._cache, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (name BLOB PRIMARY KEY, vector BLOB)")
            self._empty_if_outdated(cache)
            stored = dict(cache.execute("SELECT * FROM vectors").fetchall())
            new = [(hashed, text) for hashed, text in zip(hashes, texts, strict=True) if hashed not in stored]
            for start in range(0, len(new), BATCH):
                stored |= self._embed_and_store(dict(new[start : start + BATCH]), cache)
        return [np.frombuffer(stored[hashed], dtype="<f4") for hashed in hashes]

    def _empty_if_outdated(self, cache: sqlite3.Connection) -> None:
        """The cache outlives an agent, and so the model behind its name may have changed."""
        [fresh] = self._embed([PROBE])
        rows = cache.execute("SELECT vector FROM vectors WHERE name = ?", [PROBE_NAME])
        stored = [np.frombuffer(packed, dtype="<f4") for (packed,) in rows]
        with cache:
            if not of_one_model(stored, [fresh]):
                cache.execute("DELETE FROM vectors")
            cache.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", [PROBE_NAME, fresh.astype("<f4").tobytes()])

    def _embed_and_store(self, texts: dict[bytes, str], cache: sqlite3.Connection) -> dict[bytes, bytes]:
        """Each batch is committed, so that an interrupted indexing is not done again."""
        vectors = self._embed(list(texts.values()))
        packed = {hashed: vector.astype("<f4").tobytes() for hashed, vector in zip(texts, vectors, strict=True)}
        with cache:
            cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", packed.items())
        return packed


def _cited(passages: list[Passage]) -> Found:
    result = Found("\n\n".join(f"[{passage.source}] {passage.text}" for passage in passages))
    result.sources = [passage.source for passage in passages]
    return result


def _own_names(passage: Passage) -> list[str]:
    """What other documents may call this one: its title, with or without a part in brackets, or its file's name."""
    short_title = re.sub(r" \(.*\)$", "", passage.title)
    return [" ".join(_words(name)) for name in (passage.title, short_title, Path(passage.source).stem)]


def _mentioned_names(passage: Passage) -> set[str]:
    """The targets of its Markdown, HTML and wiki links, and each run of words that begins as a name does."""
    names = {" ".join(_words(wiki or Path(unquote(url)).stem)) for url, wiki in _LINK.findall(passage.text)}
    words = _WORD.findall(passage.text)
    for start, word in enumerate(words):
        if not word.islower():
            names |= {" ".join(words[start : start + size]).casefold() for size in range(1, MAX_TITLE_WORDS + 1)}
    return names


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
