import json
import re
from urllib.parse import quote

import pytest

from tests import torch_zoo, zoo
from tests.serving import free_port, running, shown
from tests.writers.parsers import explorer_graphs


def test_groups_are_namespaces_and_bodies_subgraphs(export):
    [graph] = explorer_graphs(export(zoo.demo_int8(), ".json"))
    layer = next(node for node in graph.nodes if node.id == "blocks.1.mlp.fc1")
    assert (layer.namespace, layer.attrs[0].value) == ("blocks[1] W8A8/mlp W8A8", "W8A8")
    assert layer.style.backgroundColor
    assert graph.groupNodeAttributes["blocks[1] W8A8"]["quantization"] == "2 W8A8"
    graphs = {graph.id: graph for graph in explorer_graphs(export(zoo.if_in_loop(), ".json"))}
    assert [node.subgraphIds for node in graphs["repeat"].nodes if node.subgraphIds] == [
        ["choose: then", "choose: else"]
    ]


@pytest.mark.newest
def test_every_partition_and_cluster_has_a_colour(export):
    [graph] = json.loads(export(torch_zoo.executorch_stages()["partitioned"], ".json").read_text())["graphs"]
    namespaces = {node["namespace"] for node in graph["nodes"]} - {""}
    assert any("/" in namespace for namespace in namespaces)
    for namespace in namespaces:
        assert sum(bool(re.search(config["namespaceRegex"], namespace)) for config in graph["groupNodeConfigs"]) == 1


@pytest.mark.newest
def test_we_show_all_that_executorch_shows(export, tmp_path):
    from executorch.devtools.visualization.visualization_utils import visualize_with_clusters

    program = torch_zoo.executorch_stages()["partitioned"].tagged_exported_program
    visualize_with_clusters(program, str(tmp_path / "theirs.json"))
    theirs = {node["id"]: node for node in json.loads((tmp_path / "theirs.json").read_text())["graphs"][0]["nodes"]}
    [graph] = explorer_graphs(export(program, ".json", fold=False, include_fq_params=True))
    ours = {node.id: node for node in graph.nodes}
    stored = {spec.arg.name: spec.target or spec.arg.name for spec in program.graph_signature.input_specs}
    partitions = set()
    for name, node in theirs.items():
        mine = ours[stored.get(name, name)]
        sources = [edge["sourceNodeId"] for edge in node["incomingEdges"]]
        assert [stored.get(source, source) for source in sources] == [edge.sourceNodeId for edge in mine.incomingEdges]
        if sources:
            partitions.add((node["namespace"], mine.namespace.partition("/")[0]))
    assert len(partitions) == len(dict(partitions)) == len({mine for _, mine in partitions}) > 2


def assert_draws_and_unfolds(browser, url):
    """Model Explorer draws with WebGL. With this setting its labels are SVG, which a test can read."""
    page = browser.new_page()
    page.add_init_script("""localStorage.model_explorer_settings = '{"use_svg_text_renderer": true}'""")
    page.goto(url + "&test_mode=1")
    labels = page.locator("webgl-renderer .node-label")
    labels.filter(has_text="blocks[1]").first.wait_for(state="attached", timeout=90_000)
    assert "mlp W8A8" not in labels.all_text_contents()
    assert {"image", "scores", "Parameter", "Result"} & set(labels.all_text_contents()) == {"image", "scores"}
    page.locator("mat-icon", has_text="unfold_more").first.click()
    labels.filter(has_text="fc1").first.wait_for(state="attached")
    assert labels.all_text_contents().count("mlp W8A8") == 2
    page.close()


def test_real_page_draws_the_graph_and_unfolds_a_group(browser, tmp_path):
    with shown("-m", "netron_export", "show", zoo.saved(zoo.demo_int8(), tmp_path), "--viewer", "explorer") as (_, url):
        assert_draws_and_unfolds(browser, url)
        address = url.partition("/?")[0]
        assert (
            browser.new_context().request.get(f"{address}/api/v1/read_text_file?path={tmp_path}/model.xml").status
            == 404
        )


@pytest.fixture(scope="module")
def own_server():
    port = free_port()
    flags = "--host=127.0.0.1", f"--port={port}", "--no_open_in_browser", "--extensions=netron_export.explorer_adapter"
    # Without this it would ask PyPI for a newer version.
    script = "import model_explorer.server as s; s._check_new_version = lambda *_: {}; from model_explorer.cmdline import main; main()"
    with running("-c", script, *flags, port=port) as process:
        yield port
        process.kill()


def test_adapter_lets_model_explorer_open_an_ir(browser, own_server, tmp_path):
    data = json.dumps({"models": [{"url": str(zoo.saved(zoo.demo_int8(), tmp_path))}]})
    assert_draws_and_unfolds(browser, f"http://127.0.0.1:{own_server}/?data={quote(data)}")


def test_running_server_is_reused(browser, own_server, tmp_path):
    words = "show", zoo.saved(zoo.demo_int8(), tmp_path), "--viewer", "explorer", "--reuse-server", own_server
    with shown("-m", "netron_export", *words) as (process, url):
        assert process.wait(60) == 0
    assert f":{own_server}/" in url
    assert_draws_and_unfolds(browser, url)
