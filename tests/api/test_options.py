import pytest

import mr_dag as mr


async def announce(plan):
    pass


@pytest.mark.parametrize(
    "option",
    [
        {"backups": "false"},
        {"local": "false"},
        {"progress": "no"},
        {"on_plan": announce},
        {"secrets": "one-secret"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_of_the_wrong_type_is_refused(option):
    with pytest.raises(TypeError, match=next(iter(option))):
        mr.from_items([1]).collect(**{"local": True} | option)
