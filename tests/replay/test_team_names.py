import json
import unicodedata

import pytest

from tests.support.messages import user
from trimline.cli.main import main


@pytest.mark.parametrize(
    ("other", "teams"), [(unicodedata.normalize("NFD", "지원 A"), 1), ("지원 a", 2), ("지원 A.", 2), ("지원 Ａ", 2)]
)
def test_two_spellings_of_a_team_are_one_team_or_get_a_warning(tmp_path, capsys, other, teams):
    records = [
        {"team": team, "model": "gpt-4o", "messages": [user("Hi")], "time": 1_790_000_000} for team in ("지원 A", other)
    ]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert main(["replay", str(log), "--json"]) == 0
    out, err = capsys.readouterr()
    assert (len(json.loads(out)["recommendations"]), "count as two teams" in err) == (teams, teams == 2)
