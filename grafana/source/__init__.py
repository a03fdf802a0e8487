"""The source of grafana/*.json. `python -m grafana.source` writes them."""
