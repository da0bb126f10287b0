"""POSTs to nginx over HTTP/2, which ends each connection after a thousand requests."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from faults.http1 import request
from faults.lab import Finding, Lab, Subject
from faults.servers import H2, body_for

CLIENTS = 32
SIZES = (100, 2000, 100_000)


def run(lab: Lab, posts: int) -> Iterator[Finding]:
    with lab.subject() as subject, ThreadPoolExecutor(CLIENTS) as threads:
        shares = (range(client, posts, CLIENTS) for client in range(CLIENTS))
        outcomes = sum(threads.map(partial(_post, subject), shares), Counter[str]())
    result = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
    yield Finding(f"{posts:,} POSTs to an origin that recycles its connections", result, set(outcomes) == {"echoed"})


def _post(subject: Subject, numbers: range) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    with subject.https(H2) as connection:
        for number in numbers:
            body = body_for(f"/{number}", SIZES[number % len(SIZES)])
            response = connection.ask(request("POST", "/echo", H2, body=body))
            outcomes["echoed" if response.body == body else f"with status {response.status}"] += 1
    return outcomes
