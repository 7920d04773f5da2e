"""The zoo's small models as IR files, for tests that load no framework. ``python -m tests.saved`` writes them anew."""

from pathlib import Path

FOLDER = Path(__file__).with_name("fixtures") / "models"
DEMO, DEMO_INT8, DEMO_INT4, IF_IN_LOOP, RECURRENT, STATEFUL, AWKWARD = (
    FOLDER / f"{name}.xml"
    for name in ("demo", "demo_int8", "demo_int4", "if_in_loop", "recurrent", "stateful", "awkward")
)


def live_models():
    from tests import zoo

    return {
        DEMO: zoo.demo(),
        DEMO_INT8: zoo.demo_int8(),
        DEMO_INT4: zoo.compressed("INT4_ASYM"),
        IF_IN_LOOP: zoo.if_in_loop(),
        RECURRENT: zoo.recurrent(),
        STATEFUL: zoo.stateful(),
        AWKWARD: zoo.awkward(),
    }


if __name__ == "__main__":
    import openvino as ov

    for path, model in live_models().items():
        ov.save_model(model, path, compress_to_fp16=False)
