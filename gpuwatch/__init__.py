"""Says whose job wastes which GPUs, why, and how to fix it.

The interface is the command line, the config file, the REST API and the metrics.
Every module of this package is private and may change in any release.
"""

__version__ = "0.1.0"
__all__: list[str] = []
