"""Audit logs made up as docs/audit.md describes them, with no broker."""

import hashlib
import json

NO_HASH = "0" * 64


def chained(seq, time, fields, prev):
    """Returns a line and its hash. `fields` is a JSON object."""
    start = f'{{"v":1,"seq":{seq},"time":"{time}",{fields[1:-1]},"prev":"{prev}"'
    digest = hashlib.sha256(start.encode()).hexdigest()
    return f'{start},"hash":"{digest}"}}\n', digest


def compact(**fields):
    return json.dumps(fields, separators=(",", ":"))


def write_log(account, directory, files):
    """Each of `files` is a date, and its records as pairs of a time of day and fields."""
    seq, head, paths = 0, NO_HASH, []
    for date, records in files:
        paths.append(account.write(directory / f"{seq + 1:012}-{date}.jsonl", ""))
        with paths[-1].open("w") as file:
            for time, fields in records:
                seq += 1
                line, head = chained(seq, f"{date}T{time}Z", fields, head)
                file.write(line)
    return paths
