"""`.pt2` files. An input is the JSON of a program, changed value by value, or else a whole archive."""

import copy
import io
import json
import zipfile

import torch
from torchao.quantization import Int8WeightOnlyConfig, quantize_

from netron_export import ops
from tests import torch_zoo
from tests.readers.torch.test_torch_live import branching
from tests.strategies import ODD_TEXTS

SUFFIX = ".pt2"
ODD_VALUES = [None, True, 0, -1, -2, 1, 2, 7, 2**70, 10**400, 0.5, float("inf"), float("nan"), [], {}, [1], [[]]]
OPERATORS = [f"torch.ops.{domain}.{name}.default" for domain, table in ops.torch.DOMAINS.items() for name in table]


def quantized():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    quantize_(model, Int8WeightOnlyConfig())
    return torch.export.export(model, (torch.ones(1, 8),)).run_decompositions({})


def without_traces(entries):
    return {key: value for key, value in entries.items() if key not in ("stack_trace", "from_node", "strides")}


def program_json(program):
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    with zipfile.ZipFile(buffer) as archive:
        [name] = [name for name in archive.namelist() if name.endswith("models/model.json")]
        return json.dumps(json.loads(archive.read(name), object_hook=without_traces)).encode()


def write_seeds(corpus):
    programs = [torch_zoo.program(), branching(), quantized(), torch_zoo.executorch_stages()["quantized"]]
    for number, program in enumerate(programs):
        (corpus / f"{number}{SUFFIX}").write_bytes(program_json(program))
    (corpus / f"archive{SUFFIX}").write_bytes(as_file(program_json(branching())))


def places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutate(data, pick):
    try:
        program = json.loads(data)
    except ValueError:
        return None
    if not isinstance(program, dict) or not program:
        return None
    everywhere = list(places(program))
    # By key first, or else the many sizes would get nearly all the changes.
    key = pick.choice(sorted({key for _, key in everywhere}, key=str))
    alike = [holder for holder, other in everywhere if other == key]
    holder, (other, other_key) = pick.choice(alike), pick.choice(everywhere)
    if pick.random() < 0.15:
        del holder[key]
    else:
        choices = [pick.choice(alike)[key], pick.choice(alike)[key], other[other_key], pick.choice(ODD_VALUES)]
        holder[key] = copy.deepcopy(pick.choice([*choices, pick.choice(OPERATORS if key == "target" else ODD_TEXTS)]))
    return json.dumps(program).encode()


def as_file(data):
    if not data.startswith(b"{"):
        return data
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/models/model.json", data)
    return buffer.getvalue()
