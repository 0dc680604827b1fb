"""Snapshots of the projections, and an index by which one scope's entries can be read alone."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

# A snapshot holds texts and vectors. Triggers see to it that none outlives a change to an entry, whoever makes it.
# The row 'spared' exists only inside a transaction that erases what the snapshots have already left out.
DISCARD = """DELETE FROM safla_snapshots
    WHERE agent = OLD.agent AND part IN ('branch', 'scope:' || OLD.scope) AND last_entry >= OLD.id
    AND NOT EXISTS (SELECT 1 FROM safla_snapshots WHERE agent = OLD.agent AND part = 'spared')"""


def upgrade() -> None:
    op.create_table(
        "safla_snapshots",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("piece", sa.Integer, primary_key=True),
        sa.Column("last_entry", sa.BigInteger, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("checksum", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index("safla_entries_scope", "safla_entries", ["agent", "scope", "id"])
    for statement in _for_sqlite() if op.get_bind().dialect.name == "sqlite" else _for_postgresql():
        op.get_bind().exec_driver_sql(statement)


def _for_sqlite() -> list[str]:
    return [
        f"CREATE TRIGGER safla_discard_snapshots_on_{change} AFTER {change} ON safla_entries BEGIN {DISCARD}; END"
        for change in ("update", "delete")
    ]


def _for_postgresql() -> list[str]:
    return [
        # The planner's statistics keep samples of a column, which erasure would not reach.
        "ALTER TABLE safla_snapshots ALTER COLUMN data SET STATISTICS 0",
        # Vectors do not compress.
        "ALTER TABLE safla_snapshots ALTER COLUMN data SET STORAGE EXTERNAL",
        f"""CREATE FUNCTION safla_discard_snapshots() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS $$ BEGIN {DISCARD}; RETURN NULL; END $$""",
        """CREATE TRIGGER safla_discard_snapshots AFTER UPDATE OR DELETE ON safla_entries
            FOR EACH ROW EXECUTE FUNCTION safla_discard_snapshots()""",
    ]
