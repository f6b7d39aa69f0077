"""A scripted OpenAI-style model on loopback: in each turn it makes the given tool calls, then says that it is done."""

import contextlib
import http.server
import itertools
import json
import threading


@contextlib.contextmanager
def scripted_model(calls, requests=None):
    """Yields its base URL, and a list that collects what the tools answered. `requests` gets each request."""
    answers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply("application/json", json.dumps({"data": [{"id": "mock"}]}))

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message, reason = {"role": "assistant", "content": "All done."}, "stop"
            if asked.get("tools"):
                if requests is not None:
                    requests.append(asked)
                turn = itertools.takewhile(lambda each: each["role"] != "user", reversed(asked["messages"]))
                answers[:] = [each["content"] for each in turn if each["role"] == "tool"][::-1]
                if (step := len(answers)) < len(calls):
                    function = {"name": calls[step][0], "arguments": json.dumps(calls[step][1])}
                    call = {
                        "index": 0,
                        "id": f"call_{len(asked['messages'])}",
                        "type": "function",
                        "function": function,
                    }
                    message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
            choice = {"index": 0, "finish_reason": reason, "delta" if asked.get("stream") else "message": message}
            body = json.dumps({"id": "1", "created": 1, "model": "mock", "choices": [choice]})
            if asked.get("stream"):
                self.reply("text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n")
            else:
                self.reply("application/json", body)

        def reply(self, kind, body):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", answers
        finally:
            server.shutdown()
            thread.join()
