"""The dashboards, their source, and the files that provision them."""
