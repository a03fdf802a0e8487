"""One module a kind of alert: what holds now, with evidence, cause and fix. No I/O, clock or timers."""
