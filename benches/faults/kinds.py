"""The requests of the mixed load. Each checks its own response, and carries a number for the log's audit."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from harness import Failure
from harness.gate import ALIAS, SECRET

from faults import servers
from faults.http1 import chunk, request
from faults.lab import expect
from faults.servers import API, FLIP, H2, HOOKED, LARGE, OPEN, READ, TUNNEL, body_for
from faults.workload import Workload

# Takes the request's tag, such as `n42`. Returns the verdict that the client saw, if it waited for one.
Send = Callable[[Workload, str], str | None]


@dataclass(frozen=True)
class Kind:
    """`verdicts` are the reasons that are right. `cut_short` says that the `done` record must give an error."""

    send: Send
    weight: int
    verdicts: tuple[str, ...]
    group: str
    cut_short: bool


KINDS: list[Kind] = []


def kind(weight: int, group: str, *verdicts: str, cut_short: bool = False) -> Callable[[Send], Send]:
    def register(send: Send) -> Send:
        KINDS.append(Kind(send, weight, verdicts or ("allowed",), group, cut_short))
        return send

    return register


@kind(2000, "allowed")
def plain(client: Workload, tag: str) -> str:
    return expect(client.http(OPEN, f"/small/{tag}"), 200, body_for(f"/small/{tag}"))


@kind(2000, "allowed")
def inspected(client: Workload, tag: str) -> str:
    host = client.random.choice([OPEN, H2])
    return expect(client.https(host, f"/small/{tag}"), 200, body_for(f"/small/{tag}"))


@kind(1000, "allowed")
def over_http2(client: Workload, tag: str) -> str:
    session = client.session(client.random.choice([OPEN, H2]))
    session.connection.send(session.open(f"/small/{tag}"))
    if (body := session.read_body()) != body_for(f"/small/{tag}"):
        raise Failure(f"wrong body: {body[:200]!r}")
    return "allowed"


@kind(500, "allowed")
def upload(client: Workload, tag: str) -> str:
    host, pieces = (client.random.choice([OPEN, READ]), [tag.encode(), client.random.randbytes(4096)])
    head = request("POST", f"/echo/{tag}", host, "Transfer-Encoding: chunked")
    return expect(client.kept(host).ask(head + b"".join(map(chunk, [*pieces, b""]))), 200, b"".join(pieces))


@kind(800, "allowed")
def alias(client: Workload, tag: str) -> str:
    response = client.https(API, f"/token/{tag}", f"Authorization: Bearer {ALIAS}")
    return expect(response, 200, f"/token/{tag} Bearer {ALIAS} True".encode())


@kind(100, "allowed")
def tunnel(client: Workload, tag: str) -> str:
    host = f"{tag}.{TUNNEL}"
    with client.subject.plain() as connection:
        if client.random.random() < 0.5:
            connection.connect(host)
        elif code := connection.socks(host):
            raise Failure(f"SOCKS reply {code}")
        connection.secure(client.subject.tunnelled_tls, host)
        return expect(connection.ask(request("GET", f"/small/{tag}", host)), 200, body_for(f"/small/{tag}"))


@kind(30, "allowed")
def websocket(client: Workload, tag: str) -> str:
    upgrade = ["Connection: upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    upgrade.append("Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")
    with client.taken(OPEN) as connection:
        verdict = expect(connection.ask(request("GET", f"/websocket/{tag}", OPEN, *upgrade)), 101)
        connection.send(bytes([0x82, 0x80 | len(tag), 0, 0, 0, 0]) + tag.encode())
        if (echo := connection.read(2 + len(tag))[2:]) != tag.encode():
            raise Failure(f"wrong echo: {echo!r}")
    return verdict


@kind(700, "refused", "not_allowed")
def unlisted(client: Workload, tag: str) -> str:
    host = f"{tag}.{servers.UNLISTED}"
    if client.random.random() < 0.95:
        return expect(client.http(host, "/"), 403)
    with client.subject.https(host) as connection:
        return expect(connection.ask(request("GET", "/", host)), 403)


@kind(700, "refused", "denied")
def denied(client: Workload, tag: str) -> str:
    if client.random.random() < 0.5:
        return expect(client.http(f"{tag}.{servers.DENIED}", "/"), 403)
    prefix = client.random.choice(["/secret", "//secret", "/small/%2e%2e/secret"])
    return expect(client.https(OPEN, f"{prefix}/{tag}"), 403)


@kind(100, "refused", "host_mismatch")
def other_host(client: Workload, tag: str) -> str:
    with client.taken(None) as connection:
        return expect(connection.ask(request("GET", f"http://{OPEN}/small/{tag}", servers.UNLISTED)), 400)


@kind(200, "refused", "credential_misuse")
def misplaced_alias(client: Workload, tag: str) -> str:
    return expect(client.https(OPEN, f"/token/{tag}", f"Authorization: Bearer {ALIAS}"), 403)


@kind(100, "refused", "secret_leak")
def real_secret(client: Workload, tag: str) -> str:
    return expect(client.https(OPEN, f"/small/{tag}", f"X-Note: {SECRET}"), 403)


@kind(100, "refused", "private_address")
def private_address(client: Workload, tag: str) -> str:
    return expect(client.http(f"{tag}.{servers.PRIVATE}", "/"), 403)


@kind(600, "judged by a hook program", "allowed", "hook_denied", "hook_failed")
def hooked(client: Workload, tag: str) -> str:
    crashes, path = (client.weather.crashes, client.random.choice([f"/small/{tag}", f"/deny/{tag}"]))
    before = crashes.ended
    response = client.https(HOOKED, path)
    # A crash rightly fails every question that the program had open.
    if response.verdict == "hook_failed" and crashes.happened_since(before):
        return expect(response, 403)
    if "deny" in path and response.verdict != "hook_denied":
        raise Failure(f"the hook's refusal became {response.verdict}")
    return expect(response, 403) if "deny" in path else expect(response, 200, body_for(path))


@kind(5, "hook crashes", "hook_failed")
def hook_crash(client: Workload, tag: str) -> str:
    with client.weather.crashes.under_way():
        return expect(client.https(HOOKED, f"/crash/{tag}"), 403)


@kind(200, "to a host that reloads deny and allow", "allowed", "denied", "withdrawn")
def flipping(client: Workload, tag: str) -> str | None:
    weather = client.weather
    before, is_allowed = weather.reloads.ended, weather.flip_is_allowed
    with client.taken(None) as connection:
        try:
            response = connection.ask(request("GET", f"http://{FLIP}/small/{tag}", FLIP))
        except ConnectionError:
            if weather.reloads.happened_since(before):
                return None
            raise
    if weather.reloads.happened_since(before):
        is_allowed = response.status == 200
    return expect(response, 200, body_for(f"/small/{tag}")) if is_allowed else expect(response, 403)


@kind(200, "disconnects", "allowed", "withdrawn")
def disconnect(client: Workload, tag: str) -> None:
    """Leaves at any byte of the request, or at any point of a large response."""
    host = client.random.choice([None, OPEN, H2, READ])
    target = f"/large/{tag}" if host else f"http://{OPEN}/large/{tag}"
    message = request("GET", target, host or OPEN)
    connection = client.taken(host)
    connection.send(message[: client.random.randrange(len(message) * 3)])
    time.sleep(client.random.choice([0, 0, 0.002, 0.02]))
    connection.close(reset=client.random.random() < 0.5)


@kind(50, "disconnects", "allowed", "withdrawn", "bad_request")
def abandoned_upload(client: Workload, tag: str) -> None:
    host = client.random.choice([OPEN, H2, READ])
    connection = client.taken(host)
    connection.send(request("POST", f"/echo/{tag}", host, body=bytes(50_000))[: -client.random.randint(1, 50_000)])
    connection.close(reset=client.random.random() < 0.5)


@kind(50, "disconnects")
def abandoned_handshake(client: Workload, tag: str) -> None:
    connection = client.subject.plain().connect(OPEN)
    connection.send(b"\x16\3\1\2\0\1\0\1\xfc\3\3"[: client.random.randrange(12)])
    connection.close(reset=client.random.random() < 0.5)


@kind(50, "disconnects", "allowed", "withdrawn")
def cancelled_stream(client: Workload, tag: str) -> None:
    session = client.session(client.random.choice([OPEN, H2]))
    session.connection.send(session.open(f"/large/{tag}"))
    session.read_body(enough=client.random.choice([0, 1, 100_000]))
    session.connection.send(session.cancel())


@kind(20, "slow readers")
def slow_reader(client: Workload, tag: str) -> str:
    host = client.random.choice([OPEN, H2])
    connection = client.kept(host)
    connection.send(request("GET", f"/large/{tag}", host))
    connection.read_head()
    body = b""
    while len(body) < LARGE:
        time.sleep(client.random.random() / 10)
        body += connection.read(LARGE // 16)
    if body != body_for(f"/large/{tag}", LARGE):
        raise Failure(f"wrong body: {body[:200]!r}")
    return "allowed"


@kind(50, "origin resets", cut_short=True)
def reset_before_answer(client: Workload, tag: str) -> str:
    """If the client's earlier request used the same connection to the origin, it sees the close itself."""
    return cut_off(client, f"/reset/{tag}")


@kind(50, "origin resets", cut_short=True)
def reset_in_body(client: Workload, tag: str) -> str:
    return cut_off(client, f"/truncated/{tag}")


def cut_off(client: Workload, path: str) -> str:
    with client.taken(OPEN) as connection:
        try:
            return expect(connection.ask(request("POST", path, OPEN, body=b"once")), 502)
        except ConnectionError:
            return "allowed"


@kind(2, "DNS time-outs", cut_short=True)
def silent_dns(client: Workload, tag: str) -> str:
    return expect(client.http(f"{tag}.{servers.SILENT}", "/"), 504)
