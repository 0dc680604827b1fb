"""The ledger's tables as they are today. The public tables are views of them, made by the migrations."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

VERSION = "2"
VERSION_TABLE = "safla_version"

metadata = MetaData()
Id = BigInteger().with_variant(Integer, "sqlite")

agents = Table(
    "safla_agents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("embeddings", Text, nullable=False),
    Column("settings", Text, nullable=False),
    Column("used_at", Text, nullable=False),
)

runs = Table(
    "safla_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("branch", Text, nullable=False),
    Column("parent_id", Text),
    Column("forked_at", BigInteger),
    Column("created_at", Text, nullable=False),
)

entries = Table(
    "safla_entries",
    metadata,
    Column("id", Id, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("key", Text),
    Column("kind", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("lane", Integer),
    Column("tick", BigInteger),
    Column("episode", Text),
    Column("step", BigInteger),
    Column("iteration", BigInteger),
    Column("at", Text, nullable=False),
    Column("data", Text, nullable=False),
    Column("text", Text),
    Column("vector", LargeBinary),
    Index("safla_entries_key", "key", unique=True),
    Index("safla_entries_agent", "agent", "id"),
    Index("safla_entries_episode", "episode"),
    Index("safla_entries_scope", "agent", "scope", "id"),
)

snapshots = Table(
    "safla_snapshots",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("piece", Integer, primary_key=True),
    Column("last_entry", BigInteger, nullable=False),
    Column("code", Text, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
