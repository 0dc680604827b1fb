"""The ledger and its public views."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "safla_agents",
        sa.Column("name", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("embeddings", "settings", "used_at")),
    )
    op.create_table(
        "safla_runs",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("agent", "kind", "branch", "created_at")),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("parent_id", sa.Text),
        sa.Column("forked_at", sa.BigInteger),
    )
    op.create_table(
        "safla_entries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("agent", "branch", "kind", "run_id", "scope", "at")),
        *(sa.Column(name, sa.Text) for name in ("key", "episode")),
        sa.Column("lane", sa.Integer),
        *(sa.Column(name, sa.BigInteger) for name in ("tick", "step", "iteration")),
        sa.Column("data", sa.Text, nullable=False),
        sa.Column("text", sa.Text),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_index("safla_entries_key", "safla_entries", ["key"], unique=True)
    op.create_index("safla_entries_agent", "safla_entries", ["agent", "id"])
    op.create_index("safla_entries_episode", "safla_entries", ["episode"])
    if op.get_bind().dialect.name == "postgresql":
        # The ids below are left for an agent that is copied in, which keeps its own.
        op.execute("ALTER SEQUENCE safla_entries_id_seq RESTART WITH 1000000000")
        # The planner's statistics keep samples of a column, which erasure would not reach.
        for column in ("text", "vector", "key"):
            op.execute(f"ALTER TABLE safla_entries ALTER COLUMN {column} SET STATISTICS 0")
    for name, query in _views().items():
        op.get_bind().exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def _views() -> dict[str, str]:
    sqlite = op.get_bind().dialect.name == "sqlite"

    def text(column: str, name: str) -> str:
        if sqlite:
            return f"json_extract({column}, '$.{name}')"
        # PostgreSQL refuses a whole JSON text that holds a NUL anywhere. Its backslash may itself be escaped.
        safe = rf"regexp_replace({column}, '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g')"
        return f"(CAST({safe if column.endswith('.text') else column} AS json) ->> '{name}')"

    def number(column: str, name: str, kind: str = "DOUBLE PRECISION") -> str:
        return f"CAST({text(column, name)} AS {kind})"

    def whole(total: str) -> str:
        return total if sqlite else f"CAST({total} AS BIGINT)"

    def later(kind: str, name: str) -> str:
        return f"""(SELECT {number("x.data", name)} FROM safla_entries x
            WHERE x.episode = r.episode AND x.step = r.step AND x.branch = r.branch AND x.kind = '{kind}'
            ORDER BY x.id DESC LIMIT 1)"""

    return {
        "goals": f"""
            SELECT run_id, {text("data", "id")} AS id, {text("data", "type")} AS type,
                {text("data", "description")} AS description
            FROM safla_entries WHERE kind = 'goal'""",
        "events": f"""
            SELECT r.run_id, r.iteration, r.at AS timestamp,
                {text("o.text", "text")} AS state_repr, o.vector AS state_embedding,
                {number("o.data", "jsd")} AS state_jsd,
                CAST(COALESCE({text("r.text", "edited")}, {text("d.text", "action")}) AS TEXT) AS action_text,
                {text("d.text", "rationale")} AS rationale_text, {text("r.text", "text")} AS result_repr,
                COALESCE({later("feedback", "reward")}, {later("audit", "reward")}) AS reward,
                {later("audit", "jsd")} AS result_jsd,
                {number("d.data", "tokens", "BIGINT")} AS token_usage_policy,
                (SELECT {whole(f"COALESCE(SUM({number('x.data', 'tokens', 'BIGINT')}), 0)")} FROM safla_entries x
                    WHERE x.episode = r.episode AND x.step = r.step AND x.branch = r.branch
                    AND x.kind = 'reflection') AS token_usage_reflection,
                r.episode AS answer_id, r.scope, {text("d.data", "source")} AS source,
                {number("d.data", "confidence")} AS confidence
            FROM safla_entries r
            JOIN safla_entries d ON d.id = {number("r.data", "decision", "BIGINT")}
            JOIN safla_entries o ON o.id = {number("d.data", "observation", "BIGINT")}
            WHERE r.kind = 'result' AND r.iteration IS NOT NULL""",
        "reflection_patch": f"""
            SELECT r.run_id, r.iteration, {text("r.text", "critique")} AS reflection_text,
                {text("r.text", "lesson")} AS patch_text,
                CASE WHEN (r.agent, r.branch, {text("r.data", "lesson")}) IN (
                    SELECT v.agent, v.branch, {text("v.data", "lesson")} FROM safla_entries v
                    WHERE v.kind = 'verdict' AND {text("v.data", "change")} = 'added')
                THEN 1 ELSE 0 END AS patch_applied,
                {text("r.data", "lesson")} AS lesson_id, {text("r.text", "error")} AS error
            FROM safla_entries r WHERE r.kind = 'reflection'""",
        "policy_updates": f"""
            SELECT v.run_id, {number("v.data", "version", "BIGINT")} AS id, v.iteration,
                {text("l.text", "lesson")} AS patch_text, {text("v.data", "lesson")} AS lesson_id,
                {text("v.data", "change")} AS change
            FROM safla_entries v JOIN safla_entries l ON l.id = {number("v.data", "origin", "BIGINT")}
            WHERE v.kind = 'verdict' AND {text("v.data", "version")} IS NOT NULL""",
    }
