"""Delivers alerts from the outbox, one module a destination. Never blocks sampling.

At each look, `notifier` asks `policy` what each destination should hear, and puts that in its `outbox`. A `courier`
takes it out, in the order and the groups that `batching` sets, for `slack`, `webhook` or `alertmanager` to send.
"""
