"""ClickHouse's HTTP interface: chDB behind a small front, or the server in CUELIGHT_TEST_CLICKHOUSE.

The front is a process of its own, so that it can be stalled, and several processes can share its data.
"""

import argparse
import asyncio
import base64
import os
import re
import ssl
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

from aiohttp import web

from tests.support.service import Service, free_port, toml_section


class ClickHouse(Service):
    def __init__(self, folder, *, own=False, password="", pem=None):
        """`own` asks for a process that the test can stall, even where a real server is on offer."""
        self.database = f"test_{uuid.uuid4().hex}"
        self.is_real = not own and "CUELIGHT_TEST_CLICKHOUSE" in os.environ
        self.port = free_port()
        self._arguments = [
            folder,
            str(self.port),
            f"--password={password}",
            *([f"--pem={pem}"] if pem else []),
        ]
        own_url = f"{'https' if pem else 'http'}://127.0.0.1:{self.port}"
        self.url = os.environ["CUELIGHT_TEST_CLICKHOUSE"] if self.is_real else own_url

    def launch(self):
        return subprocess.Popen(
            [sys.executable, "-m", __name__, *self._arguments], cwd=Path(__file__).parents[2]
        )

    def section(self, **keys):
        return toml_section("clickhouse", {"url": self.url, "database": self.database} | keys)


_ABOUT_HTTP = re.compile(
    r"query|query_id|database|wait_end_of_query|client_protocol_version|param_.*|.*http.*"
)
_INSERT = re.compile(rb"(INSERT INTO \S+) FORMAT (\w+)\n")


def _run(folder, fields, text):
    import chdb

    with closing(chdb.connect(folder)) as session, tempfile.NamedTemporaryFile() as rows:
        session.query(f"USE `{fields.get('database', 'default')}`")
        if settings := [
            f"{name} = '{value}'" for name, value in fields.items() if not _ABOUT_HTTP.fullmatch(name)
        ]:
            session.query(f"SET {', '.join(settings)}")
        if insert := _INSERT.match(text):
            rows.write(text[insert.end() :])
            rows.flush()
            # chDB has no queue for asynchronous inserts.
            text = b"%s FROM INFILE '%s' SETTINGS async_insert = 0 FORMAT %s" % (
                insert[1],
                rows.name.encode(),
                insert[2],
            )
        parameters = {name[6:]: value for name, value in fields.items() if name.startswith("param_")}
        return session.query(text.decode(), "TabSeparated", params=parameters).bytes()


def _front(folder, password):
    credentials = "Basic " + base64.b64encode(f"default:{password}".encode()).decode()

    async def answer(request):
        try:
            if password and request.headers.get("authorization") != credentials:
                raise RuntimeError("Code: 516. Authentication failed. (AUTHENTICATION_FAILED)")
            fields = dict(request.query)
            if request.content_type == "multipart/form-data":
                fields |= await request.post()
                text = fields["query"].encode()
            else:
                text = f"{fields.get('query', '')}\n".lstrip().encode() + await request.read()
            return web.Response(body=await asyncio.to_thread(_run, folder, fields, text))
        except RuntimeError as error:
            code = re.search(r"Code: (\d+)", str(error))[1]
            return web.Response(status=500, text=str(error), headers={"X-ClickHouse-Exception-Code": code})

    # ClickHouse's own limit on a URL is 1 MiB.
    app = web.Application(client_max_size=0, handler_args={"max_line_size": 1 << 20})
    app.router.add_route("*", "/", answer)
    return app


def main():
    import chdb

    parser = argparse.ArgumentParser()
    for name in ("folder", "port", "--password", "--pem"):
        parser.add_argument(name)
    given = parser.parse_args()
    tls = None
    if given.pem:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(given.pem)
    with closing(chdb.connect(given.folder)):  # The engine lives as long as one session does.
        app = _front(given.folder, given.password)
        web.run_app(app, host="127.0.0.1", port=int(given.port), ssl_context=tls, print=None, access_log=None)


if __name__ == "__main__":
    main()
