"""The runner's database, in SQLite or PostgreSQL."""
