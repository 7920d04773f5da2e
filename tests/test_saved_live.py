from netron_export import diff
from tests import saved


def test_saved_models_are_what_the_frameworks_make_today():
    assert [path.name for path, model in saved.live_models().items() if diff(path, model)] == []
