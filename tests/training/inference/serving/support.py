"""Clients for a real server on loopback."""

import http.client
import json
import socket
import time

HEAD = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"


def ask(port, body=None, path="/predict"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    connection.request("GET" if body is None else "POST", path, data)
    with connection.getresponse() as response:
        is_json = response.headers["content-type"] == "application/json"
        answer = response.status, json.load(response) if is_json else response.read().decode()
    connection.close()
    return answer


def health(port):
    return ask(port, path="/health")[1]


def connect(port, sent=b""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(sent)
    return connection


def send(port, *texts):
    """A whole request, whose answer is left to be read."""
    body = json.dumps({"texts": texts}, ensure_ascii=False).encode()
    return connect(port, HEAD % len(body) + body)


def answer_on(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
