import csv
import io
import json

import pytest

from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import LOCK, claim, parsing, versioned, write_csv


def test_formulas_become_text_and_signed_numbers_stay():
    write_csv(file := io.StringIO(), [["-1", "+0.5", "-1+2", "=A1", "@x", "+", "a-b", -2]])
    assert next(csv.reader([file.getvalue()])) == ["-1", "+0.5", "'-1+2", "'=A1", "'@x", "'+", "a-b", "-2"]


def test_a_foreign_folder_is_refused_without_a_trace(tmp_path):
    (tmp_path / "{mine}").touch()
    for out, message in ((tmp_path, "holds {mine}[.]"), (tmp_path / "{mine}", "is a file")):
        with pytest.raises(UserError, match=message), claim(out, lambda present: present, "holds {}."):
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["{mine}"]


def test_a_folder_is_looked_at_again_under_the_lock(tmp_path):
    with pytest.raises(UserError, match=LOCK), claim(tmp_path / "new", lambda present: present, "holds {}."):
        pass


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 1}', "damaged"), ('{"format_version": 2}', "Upgrade")],
)
def test_a_later_format_is_told_from_a_damaged_one(text, message):
    with pytest.raises(UserError, match=message), parsing(UserError("damaged")):
        versioned("a file", json.loads(text), 1)["jobs"]
