"""Puts an app on a real port, where a browser can reach it."""

import asyncio
import threading
from contextlib import contextmanager

from gpuwatch.config.values import Address
from gpuwatch.web.server import Server, listen_on


def under_prefix(prefix, app):
    """Strips the prefix as a proxy does, and knows no path outside it."""

    async def proxy(scope, receive, send):
        path = scope["path"].removeprefix(prefix) if scope["path"].startswith(prefix) else "/outside"
        await app(scope | {"path": path}, receive, send)

    return proxy


@contextmanager
def served(app):
    """Yields the port."""
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    with listen_on(Address("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=loop.run_until_complete, args=[Server(app, stop).serve([listener])])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()
