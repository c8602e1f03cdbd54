import io

import openpyxl
import pytest

from training.inference.writers import write_workbook


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("😀" * 20_000, "😀" * 16_383),
        ("好" + "😀" * 16_383, "好" + "😀" * 16_383),
        ("好" * 32_767, "好" * 32_767),
        ("好" * 32_768, "好" * 32_767),
    ],
    ids=["emoji", "emoji that fit", "Han that fits", "Han"],
)
def test_a_cell_is_cut_at_excels_limit_in_utf16_units_with_a_warning(text, kept, capsys):
    write_workbook(file := io.BytesIO(), [["text"], [text]])
    assert openpyxl.load_workbook(file).active["A2"].value == kept
    assert ("1 cells were cut" in capsys.readouterr().err) == (kept != text)
