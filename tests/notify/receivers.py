"""Local stand-ins for Slack and for a webhook receiver, which can be told to misbehave."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cretXq7Lw9"


@dataclass
class Request:
    path: str
    headers: object
    body: object
    at: float
    answer: object


class Receiver(ThreadingHTTPServer):
    """Gives the answers in `script` in turn, and then `usual`.

    An answer is a status, a `(status, text, headers)`, or a word: `hang` takes the message and never replies, `late`
    replies once `release` is set, `trickle` never finishes its headers, `endless` never finishes its body, and `close`
    hangs up.
    """

    def __init__(self, *script, usual=200, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script, self.usual, self.requests, self.hangups = list(script), usual, [], 0
        self.release, self.closing = threading.Event(), threading.Event()
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/services/T0/B0/{SECRET}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def taken(self):
        """The bodies that reached a reader, whether or not the sender learnt of it."""
        return [request.body for request in self.requests if request.answer in (200, "hang", "late")]

    def answer(self, body, now):
        return self.script.pop(0) if self.script else self.usual


class SlackStandIn(Receiver):
    """Turns away what Slack would, and lists in `offences` each time that it had to."""

    def __init__(self, *script, **options):
        super().__init__(*script, **options)
        self.offences, self._closed_until = [], 0.0

    @property
    def texts(self):
        return [body["text"] for body in self.taken]

    def answer(self, body, now):
        if now < self._closed_until:
            self.offences.append("too soon")
            return 429, "rate_limited", {"Retry-After": "1"}
        if problems := slack_problems(body):
            self.offences += problems
            return 400, "invalid_blocks", {}
        answer = super().answer(body, now)
        self._closed_until = now + float(answer[2].get("Retry-After", 1) if isinstance(answer, tuple) else 1)
        return answer

    def forgive_pace(self):
        """A daemon that has been killed can't know when it last sent."""
        self._closed_until = 0.0


def slack_problems(body):
    blocks = body.get("blocks", [])
    texts = [block["text"]["text"] for block in blocks]
    problems = {
        "no text": not body.get("text") or not all(text.strip() for text in texts),
        "too long": len(body.get("text", "")) > 40_000 or sum(map(len, texts)) > 12_000,
        "too many blocks": len(blocks) > 50,
        "block too long": any(len(b["text"]["text"]) > {"header": 150, "section": 3000}[b["type"]] for b in blocks),
        "header not plain": any(b["type"] == "header" and b["text"]["type"] != "plain_text" for b in blocks),
        "parses bare mentions": any(b["text"]["type"] == "mrkdwn" and not b["text"].get("verbatim") for b in blocks),
        "unescaped": any(re.search("[<>]|&(?!amp;|lt;|gt;)", _without_ours(t)) for t in (body["text"], *texts)),
    }
    return [name for name, is_there in problems.items() if is_there]


def _without_ours(text):
    return re.sub(r"^<@U\w+>$|^<https?://[^|<>]+\|Open in gpuwatch>$", "", text, flags=re.MULTILINE)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = server.answer(body, now := time.monotonic())
        server.requests.append(Request(self.path, self.headers, body, now, answer))
        if answer == "hang":
            server.closing.wait()
        elif answer == "trickle":
            self._for_ever(b"HTTP/1.1 200 OK\r\nX-Slow: ", b"x", 0.05)
        elif answer == "endless":
            self._for_ever(b"HTTP/1.1 500 Error\r\n\r\n", b"x" * 65536, 0)
        elif answer == "late":
            server.release.wait()
            self._reply(200, "ok", {})
        elif answer != "close":
            self._reply(*(answer if isinstance(answer, tuple) else (answer, "ok" if answer == 200 else "", {})))

    def _reply(self, status, text, headers):
        with suppress(OSError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(text)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def _for_ever(self, start, piece, pause):
        try:
            self.wfile.write(start)
            while not self.server.closing.wait(pause):
                self.wfile.write(piece)
        except OSError:
            self.server.hangups += 1

    def log_message(self, *_):
        """Keeps the tests' output clean."""
