import json
import socket
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest

from netron_export import ExportError, show
from tests import zoo
from tests.graphs import chain, ir_text
from tests.netron.browser import KEEP_EVAL, box, unfold, wait_for_picture, wait_until
from tests.serving import shown


def visit(browser, url):
    page, requests = browser.new_page(), []
    page.add_init_script(KEEP_EVAL)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    wait_for_picture(page)
    return page, requests


def test_command_serves_netron_and_the_graph_and_nothing_else(browser, tmp_path):
    with shown("-m", "netron_export", "show", zoo.saved(zoo.demo_int8(), tmp_path), "--group", "modules") as (
        process,
        url,
    ):
        page, requests = visit(browser, url)
        unfold(page, "head")
        assert "W8A8" in box(page, "head.fc").text_content()
        assert [request for request in requests if not request.startswith(("data:", "blob:"))] == [url]
        page.goto(url.removesuffix("/"))
        wait_for_picture(page)
        listening = [c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        address = urlsplit(url)
        for path in "/", "/model.bin", "/data/model.xml", f"{address.path}../model.xml", str(tmp_path / "model.xml"):
            with socket.create_connection((address.hostname, address.port)) as client:
                client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                assert client.recv(12) == b"HTTP/1.0 404"


def test_script_waits_for_its_page_and_then_ends(browser, tmp_path):
    (tmp_path / "m.xml").write_text(ir_text(chain(1, lambda _: "</script><b>")).replace("sketch", "&lt;/title>"))
    with shown("-c", "import sys, netron_export; netron_export.show(sys.argv[1])", tmp_path / "m.xml") as (
        process,
        url,
    ):
        page, _ = visit(browser, url)
        assert box(page, "</script><b>").count() == 1
        assert process.wait(30) == 0


def test_unknown_viewer_is_refused():
    with pytest.raises(ExportError, match="unknown viewer 'paint'"):
        show(chain(1), viewer="paint")


def test_second_graph_in_tensorboard_is_the_second(tmp_path):
    for name in "first", "second":
        (tmp_path / f"{name}.xml").write_text(ir_text(chain(1, lambda _, name=name: name)))
    script = "import sys, netron_export as n; [n.show(f'{sys.argv[1]}/{m}.xml', viewer='tensorboard') for m in ('first', 'second')]"
    with shown("-c", script, tmp_path) as (process, _):
        address = next(line for line in process.stdout if line.startswith("Showing")).split()[4].partition("#")[0]
        [run] = wait_until(lambda: json.load(urlopen(f"{address}data/runs")))
        wait_until(lambda: json.load(urlopen(f"{address}data/plugin/graphs/info")))
        assert b'"second"' in urlopen(f"{address}data/plugin/graphs/graph?run={run}").read()
