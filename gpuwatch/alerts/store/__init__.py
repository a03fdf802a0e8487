"""Keeps alerts, timers, silences, the outbox and the ledger in SQLite, and goes on from memory when it can't."""
