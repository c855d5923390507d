"""Usage: strict_proxy.py PORT HABIT. Stands before the registry on that port of this machine, with the ways of a hosted one.

It wants tokens with the right scopes, for the password in the file `password`. It prints its port, and logs to `proxied`.
"""

import base64
import http.client
import http.server
import json
import pathlib
import re
import sys
import tempfile
import time
import urllib.parse

port, habit = int(sys.argv[1]), sys.argv[2]
state = {"tokens": 0, "throttled": 0.0}


def renew_password():
    """In one step, since other requests and the credential helper read the file meanwhile."""
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as renewed:
        renewed.write("renewed")
    pathlib.Path(renewed.name).replace("password")


class Proxy(http.server.BaseHTTPRequestHandler):
    def answer(self, status, headers=(), body=b""):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
        with open("proxied", "a") as log:
            print(self.command, self.path, status, len(body), file=log)

    def give_token(self, query):
        state["tokens"] += 1
        if habit == "expiring-at-login":
            renew_password()
        login = base64.b64encode(b"me:" + pathlib.Path("password").read_bytes().strip()).decode()
        if habit == "hiccup" and state["tokens"] == 1:
            return self.answer(503)
        if self.headers.get("Authorization") != f"Basic {login}":
            return self.answer(401)
        scopes = " ".join(query["scope"])
        token = scopes.replace(",push", "") if habit == "read-only" else scopes
        self.answer(200, body=json.dumps({"token": f"{login} {token}".replace(" ", "|")}).encode())

    def is_allowed(self, scope):
        login = base64.b64encode(b"me:" + pathlib.Path("password").read_bytes().strip()).decode()
        token = self.headers.get("Authorization", "")
        return login in token and scope in token

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urllib.parse.urlsplit(self.path)
        query = urllib.parse.parse_qs(url.query)
        if url.path == "/token":
            return self.give_token(query)
        name = re.match(r"/v2/(.*?)/?(blobs|manifests|referrers|$)", url.path)[1]
        if not self.is_allowed(f"repository:{name}:pull" + ("" if self.command in ("GET", "HEAD") else ",push")):
            realm = f"http://127.0.0.1:{self.server.server_port}/token"
            return self.answer(401, [("WWW-Authenticate", f'Bearer realm="{realm}",service="test"')])
        if "from" in query and not self.is_allowed(f"repository:{query['from'][0]}:pull"):
            self.path = url.path
        if self.command == "GET" and "/blobs/" in url.path:
            if habit == "expiring":
                renew_password()
            if habit == "throttle":
                state["throttled"] = state["throttled"] or time.monotonic()
                if time.monotonic() < state["throttled"] + 3:
                    return self.answer(429, [("Retry-After", "3")])
        registry = http.client.HTTPConnection("127.0.0.1", port)
        registry.request(self.command, self.path, body, dict(self.headers))
        answer = registry.getresponse()
        is_left_out = habit == "no-location" and answer.status == 201
        headers = [header for header in answer.getheaders() if not (is_left_out and header[0] == "Location")]
        self.answer(answer.status, headers, answer.read())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
print(server.server_port, flush=True)
server.serve_forever()
