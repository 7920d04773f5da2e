"""Programs rely on everything in fixtures/surface.txt. It may gain lines and optional keywords; nothing may change or go."""

import inspect
import re
import subprocess
import sys

import netron_export
from netron_export import cli
from netron_export.cli.arguments import COMMANDS, parser_for
from tests import zoo
from tests.conftest import ROOT

INTERNAL = {"NodeDesc.status", "GraphDesc.recipe", "GraphDesc.store"}  # fields that only the package itself reads


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def keys(value, prefix):
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value, prefix = value[0], f"{prefix}[]"
    elif not prefix.endswith(":"):
        return
    for key, inner in value.items():
        yield f"{prefix} {key}"
        yield from keys(inner, f"{prefix} {key}")


def surface():
    for name in netron_export.__all__:
        thing = getattr(netron_export, name)
        is_made_by_users = inspect.isfunction(thing) or name.endswith("Desc")
        yield name + (signature(thing) if is_made_by_users else "")
        if inspect.isclass(thing) and name != "GET_ATTRIBUTES_FN_TYPE":
            own = [vars(cls) for cls in reversed(thing.__mro__) if cls.__module__.startswith("netron_export")]
            for member, value in sorted({key: value for members in own for key, value in members.items()}.items()):
                if not member.startswith("_") and f"{name}.{member}" not in INTERNAL:
                    yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"
    for command in None, *COMMANDS:
        for action in parser_for(command)._actions:
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            yield f"{command or 'export'} {' '.join(action.option_strings) or action.metavar}{choices} default={action.default}"
    yield f"exit codes: {cli.OK} {cli.DIFFERENT} {cli.FAILED} {cli.INTERRUPTED}"
    yield from keys(netron_export.summarize(zoo.demo_int8()).to_dict(), "summary JSON:")
    yield from keys(netron_export.diff(zoo.demo(), zoo.quantize(zoo.build_model(blocks=3))).to_dict(), "diff JSON:")
    yield from keys(netron_export.blame(zoo.demo(), zoo.demo_int8(), zoo.calibration_data()).to_dict(), "blame JSON:")
    yield from keys(netron_export.check(zoo.demo(), no_float=True).to_dict(), "check JSON:")


def test_public_surface_is_the_pinned_one():
    assert list(surface()) == (ROOT / "tests" / "fixtures" / "surface.txt").read_text().splitlines()


def test_import_loads_no_framework():
    script = "import sys, netron_export; print(*sys.modules)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", script], text=True).split()
    }
    assert not loaded & {
        "netron",
        "nncf",
        "openvino",
        "onnx",
        "torch",
        "tvm",
        "numpy",
        "lxml",
        "flatbuffers",
        "IPython",
        "anywidget",
        "tensorboard",
    }


def test_each_public_name_has_an_example():
    names = set(netron_export.__all__) - {"GET_ATTRIBUTES_FN_TYPE"}  # a type alias; its text follows it in the source
    assert [name for name in names if not re.search(r">>> \S", getattr(netron_export, name).__doc__)] == []
