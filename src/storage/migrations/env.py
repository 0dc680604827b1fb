"""Alembic's entry point. `Database` supplies a connection that is already in a transaction."""

from alembic import context

from safla.storage.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
