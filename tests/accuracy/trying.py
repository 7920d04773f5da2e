"""Runs the code that `blame` and `tune` print, as a user who pastes it does."""

import pickle
import subprocess
import sys

from tests.accuracy import judging


def pasted(code):
    namespace = {}
    exec(code, namespace)
    return namespace["quantize"]


def in_a_new_process(code, model, samples, folder):
    """Return what the code makes of an ONNX or OpenVINO model, with nothing else imported."""
    source = judging.save(model, folder / "float")
    (folder / "samples.pickle").write_bytes(pickle.dumps(samples))
    load, save = "onnx.load", "onnx.save(made, 'made.onnx')"
    if source.suffix == ".xml":
        load, save = "openvino.Core().read_model", "openvino.save_model(made, 'made.xml', False)"
    call = f"made = quantize({load}({source.name!r}), pickle.load(open('samples.pickle', 'rb')))"
    script = f"{code}\nimport pickle, {load.partition('.')[0]}\n{call}\n{save}"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, capture_output=True)
    return judging.read(folder / f"made{source.suffix}")


def worse_db(case, model):
    """Return the worse of a model's figures as it is written and as it is deployed, measured without the package."""
    deployed = case.deployed_db(model)
    return min(case.output_db(model), deployed if deployed is not None else -200)
