from netron_export.graph import notes
from tests.conftest import ROOT


def test_contributing_names_every_key():
    keys = [value for name, value in vars(notes).items() if name.isupper() and isinstance(value, str)]
    text = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    assert [key for key in keys if f"`{key}`" not in text] == []
