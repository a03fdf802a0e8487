"""Runs the pipeline as a service: threads, sockets, signals and systemd."""
