"""Slips in the names of groups."""

import pytest

from cytarium._base.checks import require_no_near_miss


@pytest.mark.parametrize(
    ("value", "level"),
    [
        *[(slip, "treated") for slip in ("treatd", "traeted", "treatted", "treatef", "Treated ")],
        ("TREATD", "treated"),
        ("ctlr", "ctrl"),
        ("non responder", "non-responder"),
        ("Tumour day_1", "tumor day 1"),
        ("контрол", "контроль"),
    ],
)
def test_a_slip_for_a_level_is_an_error(value, level):
    with pytest.raises(ValueError, match=f"'group'.*{value!r} looks like a slip for {level!r}"):
        require_no_near_miss([level, "other", value, None], [level, "other"], "group")
    require_no_near_miss([level, value], [level, value], "group")


@pytest.mark.parametrize(
    ("value", "level"),
    [
        ("untreated", "treated"),
        ("female", "male"),
        ("groupC", "groupA"),
        ("day 10", "day 1"),
        ("1001", "1000"),
        ("dose 1.5", "dose 15"),
        ("day -1", "day 1"),
        ("anti-PDL1", "anti-PD1"),
        ("IFNg", "IFNa"),
        ("HIV-", "HIV+"),
        ("LFD", "HFD"),
        (2, 1),
    ],
)
def test_another_group_is_no_slip(value, level):
    assert require_no_near_miss([level, value], [level], "group") is None
