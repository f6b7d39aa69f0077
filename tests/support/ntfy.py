"""An ntfy server on loopback, through which a test talks to a Hermes gateway. Each topic is one conversation."""

import contextlib
import http.server
import itertools
import json
import queue
import threading
import time
import types


@contextlib.contextmanager
def ntfy_server():
    """Yields its `url`, `say(topic, text)`, the `replies` so far, and an event that is set once it `has_listener`.

    A listener with a token hears nothing.
    """
    messages, numbers, closed = queue.Queue(), itertools.count(), threading.Event()

    def say(topic, text):
        messages.put(
            {"event": "message", "id": f"m{next(numbers)}", "time": int(time.time()), "topic": topic, "message": text}
        )

    chat = types.SimpleNamespace(say=say, replies=[], has_listener=threading.Event())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if "Authorization" in self.headers:
                closed.wait()
                return
            chat.has_listener.set()
            with contextlib.suppress(OSError):
                while message := messages.get():
                    self.wfile.write(json.dumps(message).encode() + b"\n")

        def do_POST(self):
            chat.replies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        chat.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield chat
        finally:
            closed.set()
            messages.put(None)
            server.shutdown()
            thread.join()
