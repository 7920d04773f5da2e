"""`.tflite` files. They are FlatBuffers, and so are changed as `.pte` files are."""

from tests import tflite_zoo
from tests.fuzz.pte_files import as_file, mutate
from tests.readers.tflite import models

__all__ = ["SUFFIX", "as_file", "mutate", "write_seeds"]

SUFFIX = ".tflite"


def write_seeds(corpus):
    contents = [models.dense(form).content() for form in models.FORMS]
    contents += [models.control_flow().content(), models.detector().content(), tflite_zoo.cnn()]
    for number, content in enumerate(contents):
        (corpus / f"{number}{SUFFIX}").write_bytes(content)
