"""The ways in which a user may name a table of a HEPData submission."""

import pytest

import profilecov as pc

TABLE = """
independent_variables: []
dependent_variables:
- header: {{name: sigma}}
  values:
  - {{value: {}, errors: [{{symerror: 1, label: stat}}]}}
"""


@pytest.mark.parametrize("heading", ["name: Table {}", "description: Without a name."])
@pytest.mark.parametrize("typed", ["Table 2", "table2", "2"])
def test_a_table_is_found_by_its_number(tmp_path, heading, typed):
    path = tmp_path / "record.yaml"
    path.write_text("---\n".join(heading.format(n) + TABLE.format(10 * n) for n in (1, 2)))
    assert pc.load(path, table=typed).values.tolist() == [20]
