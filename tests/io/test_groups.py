import pytest

from medseg_cli.core.errors import InputError
from medseg_cli.io.groups import read_groups


@pytest.mark.parametrize(
    "text",
    [
        'case,group\na,"OA, grade 3, left"\nb,control\nc,NA\n',
        '# Exported: 2025-01-01, 10:00\n# by case\nage,Group,Case\n3,"OA, grade 3, left",a.png\n4,control,b\n',
        "id;diagnosis\na;OA, grade 3, left\nb;control\n",
        "a\tOA,  grade 3, left\nb\tcontrol\n",
    ],
)
def test_group_names_and_comments_may_contain_delimiters(files, text):
    assert read_groups(files.write_text("groups.csv", text), "abc") == {"a": "OA, grade 3, left", "b": "control"}


def test_groups_that_differ_only_in_letter_case_raise(files):
    with pytest.raises(InputError, match="'Control' and 'control' differ only in letter case"):
        read_groups(files.write_text("groups.csv", "case,group\na,Control\nb,control\n"), "ab")
