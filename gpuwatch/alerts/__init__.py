"""The life of an alert, silences, the waste ledger and the store. Knows no rule by name."""
