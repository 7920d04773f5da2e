import codecs
import os
import re
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree as ET

import pytest

from netron_export import ExportError, diff, load, summarize
from tests import saved
from tests.conftest import ROOT
from tests.graphs import assert_no_cycle, chain, ir_text, rows

CLEAN = ir_text(chain(3, "schicht ä {}".format))


BODY = CLEAN.partition("\n")[2]


CORPUS = sorted((ROOT.parent / "shared" / "corpus").glob("*.xml"))


VERSION_2 = """<net name="old" version="2"><layers>
<layer id="0" name="data" type="Input" precision="FP16"><output><port id="0"><dim>1</dim><dim>3</dim><dim>8</dim><dim>8</dim></port></output></layer>
<layer id="1" name="conv" type="Convolution" precision="FP16"><data kernel-x="3" kernel-y="3" output="4" group="1"/>
  <input><port id="0"><dim>1</dim><dim>3</dim><dim>8</dim><dim>8</dim></port></input>
  <output><port id="0"><dim>1</dim><dim>4</dim><dim>6</dim><dim>6</dim></port></output>
  <blobs><weights offset="0" size="216"/><biases offset="216" size="8"/></blobs></layer>
<layer id="2" name="rnn" type="TensorIterator" precision="FP16">
  <input><port id="0"/></input><output><port id="1"><dim>4</dim></port></output>
  <port_map><input external_port_id="0" internal_layer_id="0" internal_port_id="0" axis="1"/>
    <output external_port_id="1" internal_layer_id="0" internal_port_id="1"/></port_map>
  <back_edges><edge from-layer="0" from-port="1" to-layer="0" to-port="0"/></back_edges>
  <body><layers><layer id="0" name="cell" type="MyCell" precision="FP16">
    <input><port id="0"><dim>4</dim></port></input><output><port id="1"><dim>?</dim><dim/><dim>0</dim></port></output></layer></layers></body></layer>
</layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/><edge from-layer="1" from-port="0" to-layer="2" to-port="0"/></edges></net>"""


def file_with(tmp_path, content, name="model.xml"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{BODY}'


def test_old_ir_has_pills_weight_rows_and_bodies(tmp_path, draw):
    picture = draw(file_with(tmp_path, VERSION_2))
    assert picture.pills[0]["type"] == "float16[1,3,8,8]"
    assert rows(picture["conv"]) == ["float16[4,3,3,3]", "float16[4]"]
    assert picture.connections() == {("data", "conv"): 1, ("conv", "rnn"): 1}
    cell = picture["rnn"]["body"]["cell"]
    assert (cell["inputs"][0]["type"], cell["outputs"][0]["type"]) == ("float16[4]", "float16[-1,-1,0]")
    assert picture["cell/input_0"]["attrs"]["back_edge_from"] == "cell/output_1"


def test_if_outputs_may_be_named_by_position(tmp_path):
    path = saved.IF_IN_LOOP
    text, count = re.subn(r'<output external_port_id="2"', '<output external_port_id="0"', path.read_text())
    assert count == 2
    assert not diff(path, file_with(tmp_path, text, "other.xml"))


def test_affinity_in_a_file_gives_a_partition(tmp_path, draw):
    text = CLEAN.replace('type="ReLU">', 'type="ReLU"><rt_info><user_data name="affinity" value="NPU"/></rt_info>', 2)
    assert draw(file_with(tmp_path, text)).groups["partition 0"].names() == {"schicht ä 0", "schicht ä 1"}


SAVED_AS = {
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "UTF-16": declared("UTF-16").encode("utf-16"),
    "UTF-16 that says UTF-8": declared("UTF-8").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "UTF-8 that says UTF-16": declared("UTF-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": declared("windows-1252").encode("cp1252"),
    "UTF-32 without a BOM": CLEAN.encode("utf-32-le"),
    "Latin-1 after blank lines": ("\n\n" + declared("ISO-8859-1")).encode("latin-1"),
    "a BOM that says Windows-1252": declared("windows-1252").encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "comments": "<!-- a <b> -->\n"
    + CLEAN.replace("<layer ", "<!-- <layer/> --><layer ").replace("<dim>", "<!-- --><dim><!-- -->"),
    "blank lines first": "\n \n" + CLEAN,
    "no declaration": BODY,
    "a doctype": "<!DOCTYPE net>" + BODY,
    "a namespace": CLEAN.replace("<net ", '<net xmlns="urn:x" '),
    "edges first": re.sub(r"(?s)(<layers>.*</layers>)\n(<edges>.*</edges>)", r"\2\1", CLEAN),
    "padded numbers": CLEAN.replace("<dim>", "<dim>\n  "),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_ir_as_people_save_it_gives_the_same_export(form, tmp_path, export):
    expected = export(file_with(tmp_path, CLEAN)).read_bytes()
    assert export(file_with(tmp_path, SAVED_AS[form], "mödel 层 (1).XML")).read_bytes() == expected
    assert "schicht ä 1".encode() in expected


def test_standard_input(command, tmp_path, export):
    done = command("-", "-o", "-", input=CLEAN.encode("utf-16"), encoding=None)
    assert done.stdout == export(file_with(tmp_path, CLEAN)).read_bytes()


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


MIX_UPS = {
    "binary data": b"\0\1\2\x80" * 100,
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": "\n<!DOCTYPE html>\n<html><body>model.xml</body></html>",
    "root is <svg>": "<svg/>",
    "not XML": '{"model": 1}',
    "empty": " \n",
    "cut short": CLEAN[:400],
    "no <layers>": "<net/>",
    r"model\.xml:14: edge to layer 97, which does not exist": CLEAN.replace('to-layer="4"', 'to-layer="97"'),
    "already has an edge": CLEAN.replace('to-layer="4"', 'to-layer="3"'),
    r"model\.xml:6: duplicate layer id 1": CLEAN.replace('<layer id="2"', '<layer id="1"'),
    "no id or no type": CLEAN.replace(' type="ReLU"', ""),
    "broken XML": CLEAN.replace("</layer>", "</oops>", 1),
    "Save it as UTF-8": CLEAN.encode("cp1252"),
    "unknown encoding": declared("klingon"),
    "format version 99.*Upgrade": '<net netron_export="99"><anything/></net>',
    "export is damaged": '<net netron_export="1"><layers><layer id="x"/></layers></net>',
    "entities": f'<!DOCTYPE net [<!ENTITY e0 "ha">{ENTITIES}]><net name="&e10;"><layers/></net>',
    "entities, which are never": '<!DOCTYPE net [<!ENTITY e SYSTEM "model.bin">]><net><layers>&e;</layers></net>',
    "nested more than 32": "<net>"
    + '<layers><layer id="0" type="Loop"><body>' * 40
    + "</body></layer></layers>" * 40
    + "</net>",
    "nested": "<net>"
    + '<layers><layer id="0" type="Loop"><body>' * 9000
    + "</body></layer></layers>" * 9000
    + "</net>",
}


@pytest.mark.parametrize("cause", MIX_UPS)
def test_mix_up_is_named_in_one_line(cause, tmp_path):
    with pytest.raises(ExportError, match=cause) as caught:
        load(file_with(tmp_path, MIX_UPS[cause]))
    assert str(caught.value).startswith(str(tmp_path / "model.xml"))
    assert "\n" not in str(caught.value)


def test_bin_and_missing_file_are_named(tmp_path):
    with pytest.raises(ExportError, match=r"Pass the \.xml file beside it"):
        load(file_with(tmp_path, b"weights", "model.bin"))
    with pytest.raises(ExportError, match="no such file"):
        load(tmp_path / "absent.xml")


def test_folder_with_one_model_just_works_and_with_several_lists_them(tmp_path, export):
    for name in "openvino_model.xml", "openvino_tokenizer.xml", "openvino_detokenizer.xml":
        file_with(tmp_path, CLEAN if "model" in name else VERSION_2, name)
    file_with(tmp_path, "<config/>", "settings.xml")
    file_with(tmp_path, export(chain(1)).read_bytes(), "earlier.netron.xml")
    assert summarize(tmp_path).to_dict()["operations"] == {"ReLU": 3}
    file_with(tmp_path, CLEAN, "openvino_encoder_model.xml")
    with pytest.raises(ExportError, match=r"2 models.*openvino_encoder_model\.xml, .*openvino_model\.xml"):
        load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["2 GiB", "2,000,000 operations"])
def test_file_past_a_limit_is_refused_within_1_gib(limit, tmp_path):
    path = file_with(
        tmp_path, "<net><layers>" + "".join(f'<layer id="{n}" type="A"/>' for n in range(2_000_001)) + "</layers></net>"
    )
    if "GiB" in limit:
        os.truncate(path, 3 << 30)
    script = "import resource as r, sys, netron_export.cli as c; r.setrlimit(r.RLIMIT_AS, (1 << 30,) * 2); sys.exit(c.main())"
    done = subprocess.run([sys.executable, "-c", script, path, "-o", "-"], capture_output=True, text=True)
    path.unlink()
    assert done.returncode == 2
    assert limit in done.stderr


def live_connections(path):
    """Return the connections that carry data, read from the IR with the standard library."""
    root = ET.parse(path).getroot()
    layers = {layer.get("id"): layer for layer in root.iterfind("layers/layer")}
    edges = [(edge.get("from-layer"), edge.get("to-layer")) for edge in root.iterfind("edges/edge")]
    live = {
        key
        for key, layer in layers.items()
        if layer.get("type") in ("Parameter", "Input", "ReadValue", "Nncf_Model_Input")
    }
    while fresh := {target for source, target in edges if source in live} - live:
        live |= fresh
    return Counter(
        (layers[source].get("name"), layers[target].get("name")) for source, target in edges if source in live
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
@pytest.mark.parametrize("group", ["auto", "modules", "qdq"])
def test_public_ir_keeps_its_wiring(path, group, netron, export):
    exported = export(path, group=group)
    picture, expected = netron(exported), live_connections(path)
    sources = {source for source, _ in expected}
    assert {pair: count for pair, count in picture.connections().items() if pair[0] in sources} == expected
    assert group == "qdq" or picture.widest() <= 400
    assert_no_cycle(picture)
    assert export(exported, group=group).read_bytes() == exported.read_bytes()
    assert not diff(path, exported)
