"""Sheet selection, and ids in numeric cells."""

import pytest
from xlsxwriter import Workbook

from tests.support.input_files import (
    EVENTS,
    EXPECTED_FINGERPRINT,
    ITEMS,
    read_error_message,
    read_fingerprint,
)


def test_a_sheet_is_selected_by_its_id_columns_or_by_name(tmp_path):
    with Workbook(path := tmp_path / "shop.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Quarterly report")
        EVENTS.write_excel(workbook, "Sales", position="B3")
        workbook.get_worksheet_by_name("Sales").write(0, 1, "Sales in 2024")
        ITEMS.write_excel(workbook, "Stock")
    assert read_fingerprint(path) == EXPECTED_FINGERPRINT
    assert read_fingerprint(EVENTS, f"{path}#Stock") == read_fingerprint(EVENTS, ITEMS)


@pytest.mark.parametrize(
    ("fragment", "expected_cause"),
    [
        ("", "'2023' and '2024' could each contain the events"),
        ("#2024", "may have lost digits"),
        ("#2025", "no sheet '2025'"),
    ],
)
def test_ambiguous_sheets_rounded_ids_and_missing_sheets_are_rejected(
    fragment, expected_cause, tmp_path
):
    with Workbook(path := tmp_path / "shop.xlsx") as workbook:
        EVENTS.write_excel(workbook, "2023")
        EVENTS.with_columns(user_id=1.2345678901234567e19).write_excel(workbook, "2024")
    assert expected_cause in read_error_message(f"{path}{fragment}")
