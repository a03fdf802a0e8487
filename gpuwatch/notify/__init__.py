"""Delivers alerts from the outbox, one module a destination. Never blocks sampling."""
