"""CPU time of redaction and signals: small steps, long results, and text built to be slow."""

import argparse
import json
import time

from sidecar.core.observation import Caller, Observation
from sidecar.core.redaction import Redactor
from sidecar.core.signals import Traffic

PROSE = "The parcel left the depot on Tuesday, and the customer was told by mail. "
HOSTILE = {
    "result": [
        *("password=", 'token:"', "token=a1b2c3d4 ", "eyJ", "sk-", "://a:", "@a.", "a@b.co ", "1"),
        *("4111 ", " -u a:", "mysql ", "bearer ", "-----BEGIN PRIVATE KEY-----", "密码是", "\0"),
    ],
    "command": [
        *("rm x;", "sudo ", "sh -c ", "$(", "'", '"\\', "<<a\n", "rm -r a ", "echo a|", "system('"),
        *("delete from ", "(drop ", "\\'", "<<a", "update a set b=1 where ("),
        *("/*", "a=b ", "run([", "eval "),
    ],
}


def cpu_seconds(observations):
    traffic = Traffic(Redactor(b"key"))
    started = time.process_time()
    for number, observation in enumerate(observations):
        traffic.take(observation, number / 1000)
    return time.process_time() - started


def exchanges(count, tool, arguments_of, result_of, session):
    for number in range(count):
        caller = Caller(session=session and f"{session}-{number // 20}")
        call = {"server": "shop", "tool": tool, "caller": caller, "arguments": arguments_of(number)}
        yield Observation(gate="request", **call)
        yield Observation(gate="response", result=result_of(number), elapsed_ms=3.0, **call)


def order(number):
    return json.dumps({"id": f"A-{number}", "status": "shipped", "total": 19.5})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("--hostile-kb", type=int, default=200)
    options = parser.parse_args()

    usual = {
        "the same call": ("echo", lambda n: {"text": "hello"}, lambda n: "hello", None),
        "a lookup": ("get_order", lambda n: {"order_id": f"A-{n}"}, order, "s"),
        "a search": ("search", lambda n: {"query": f"refund rule{n} terms"}, order, "s"),
        "a command": ("bash", lambda n: {"command": f"cd app && git log -{n}"}, order, "s"),
        "a 2 KB result": ("get_page", lambda n: {"page": n}, lambda n: PROSE * 28, "s"),
        "a 100 KB result": ("get_page", lambda n: {"page": n}, lambda n: PROSE * 1400, "s"),
    }
    for name, shape in usual.items():
        count = options.calls // (20 if "100" in name else 1)
        seconds = cpu_seconds(list(exchanges(count, *shape)))
        print(f"{name:<28}{seconds / count * 1e6:>9.1f} µs for the call and its result")

    for place, units in HOSTILE.items():
        for unit in units:
            text = "drop " + unit * (options.hostile_kb * 1000 // len(unit.encode()))
            fields = {"gate": "response", "result": text}
            if place == "command":
                fields = {"gate": "request", "arguments": {"command": f"rm x; {text}"}}
            seconds = cpu_seconds([Observation(server="shop", tool="run", **fields)])
            print(f"{unit!r:<32}{seconds * 1000 / options.hostile_kb:>6.2f} s per MB of {place}")


if __name__ == "__main__":
    main()
