"""A sidecar's folder as text, and back. It uses none of cuelight's code, so restoring migrates nothing.

Run as `python -m tests.upgrade.dumps FUNCTION PATH...`, because a process can open only one chDB folder.
"""

import json
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from chdb.session import Session

DATABASES = ("outbox", "rollouts")
FILES = ("plan.json", "secret")
AGEING_TABLES = ("labels", "calibrations", "erasures")


def dump(folder, release):
    data = folder / ".cuelight"
    shutil.copytree(folder / "evals", release / "evals", ignore=shutil.ignore_patterns("*.lock"))
    for name in FILES:
        shutil.copyfile(data / name, release / name)
    for name in DATABASES:
        (release / f"{name}.sql").write_text(_sqlite_script(data / f"{name}.sqlite"))
    (release / "store.sql").write_text("".join(f"{each};\n\n" for each in _store_statements(data / "store")))


def restore(release, folder):
    data = folder / ".cuelight"
    shutil.copytree(release / "evals", folder / "evals")
    data.mkdir()
    for name in FILES:
        shutil.copyfile(release / name, data / name)
    for name in DATABASES:
        with closing(sqlite3.connect(data / f"{name}.sqlite")) as db:
            db.executescript((release / f"{name}.sql").read_text())
    with Session(str(data / "store")) as store:
        for statement in filter(None, (release / "store.sql").read_text().split(";\n\n")):
            store.query(statement)


def print_ageing_rows(folder):
    """Those that the admin API stops showing as they grow old, and a fixture does."""
    with Session(str(folder / ".cuelight/store")) as store:
        replies = {name: store.query(f"SELECT * FROM {name} FINAL", "JSON").bytes() for name in AGEING_TABLES}
    print(json.dumps({name: json.loads(reply)["data"] for name, reply in replies.items()}))


def _sqlite_script(path):
    with closing(sqlite3.connect(path)) as db:
        pragmas = [
            f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("auto_vacuum", "user_version")
        ]
        return re.sub(r"X'([0-9A-F]+)'", _readable_blob, "\n".join([*pragmas, *db.iterdump(), ""]))


def _readable_blob(literal):
    return "CAST('{}' AS BLOB)".format(bytes.fromhex(literal[1]).decode().replace("'", "''"))


def _store_statements(path):
    with Session(str(path)) as store:

        def text_of(sql, layout="TSVRaw"):
            return store.query(sql, layout).bytes().decode().strip()

        # Views last, so that restoring rows does not set them off.
        tables = "SELECT name, engine FROM system.tables WHERE database = currentDatabase()"
        for line in text_of(f"{tables} ORDER BY engine LIKE '%View', name").splitlines():
            name, engine = line.split()
            yield text_of(f"SHOW CREATE TABLE {name}")
            if not engine.endswith("View") and (
                rows := text_of(f"FROM {name} SELECT *", "JSONCompactEachRow")
            ):
                yield f"INSERT INTO {name} FORMAT JSONCompactEachRow\n{rows}\n"


if __name__ == "__main__":
    functions = {function.__name__: function for function in (dump, restore, print_ageing_rows)}
    functions[sys.argv[1]](*map(Path, sys.argv[2:]))
