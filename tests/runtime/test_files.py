import csv
import io

from mdlt_timm.runtime.files import write_csv


def test_formulas_become_text_and_signed_numbers_stay():
    write_csv(file := io.StringIO(), [["-1", "+0.5", "-1+2", "=A1", "@x", "+", "a-b", -2]])
    assert next(csv.reader([file.getvalue()])) == ["-1", "+0.5", "'-1+2", "'=A1", "'@x", "'+", "a-b", "-2"]
