"""What a receiver knows of its new copies without reading them again."""

import shutil

import pytest

from dshd.api.transfer import Transfer
from dshd.catalog.copies import StoredCopy
from dshd.catalog.turns import TurnDigests
from dshd.config.caller import Caller
from dshd.conversation import Ref
from dshd.features.transfer import convert, items
from dshd.features.transfer.worklist import Task
from dshd.formats import open_store
from dshd.formats.opened import Stores
from dshd.plan import Place
from tests.features.remote.test_bundle import RECORDED, STORES
from tests.support.home import SAMPLES


@pytest.mark.parametrize(("tool", "sample"), [pair for pair in RECORDED if pair != ("dsh", "upgraded")])
def test_the_catalog_is_told_of_a_native_copy_just_what_reading_it_gives(tmp_path, tool, sample):
    shutil.copytree(SAMPLES / tool / sample, tmp_path / "other" / STORES[tool])
    source = open_store(tool, Caller(str(tmp_path / "other"), str(tmp_path)))
    caller, place = Caller(str(tmp_path), str(tmp_path), {"PATH": ""}), Place(tool, str(source.root))
    request = Transfer(caller=caller, apply=True, target=tool, cwd=str(tmp_path))
    target, told = open_store(tool, caller), 0
    for number, found in enumerate(source.scan()):
        copy = StoredCopy(number, place, found, source.describe(found), Ref(tool, found.id))
        stage = tmp_path / f"stage{number}"
        context = convert.Context(request, Stores(caller), stage, 2**42, has_spare_core=False)
        task = Task(copy, items.about(copy, tool), is_named=True)
        for known in convert.convert(lambda _: None, context, [[task]]).staged:
            root = stage / "0" / ("" if target.has_unique_names else target.root.relative_to(target.home))
            (staged,) = open_store(tool, caller, str(root)).scan()
            assert (known.head, known.digests) == (target.describe(staged), TurnDigests.of(target.read(staged).entries))
            told += 1
    assert told or sample.startswith("old-")
