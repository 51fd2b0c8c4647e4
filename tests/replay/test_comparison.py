import json
import os
import subprocess

import pytest

from tests.support.messages import assistant, chatter, report_of, step, user
from tests.support.servers import need
from trimline.cli.main import main


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(messages, *arguments, policy="keep_last: 2"):
        (tmp_path / "c.yaml").write_text(f"default_policy: p\npolicies: {{p: {{{policy}}}}}")
        (tmp_path / "in.jsonl").write_text(
            json.dumps({"model": "gpt-4o", "messages": messages, "single_request": False})
        )
        status = main(
            ["replay", str(tmp_path / "in.jsonl"), "--config", str(tmp_path / "c.yaml"), "--json", *arguments]
        )
        return status, json.loads(capsys.readouterr().out)["policies"]

    return replay


ORDER = [
    user("My order is A-1042."),
    assistant("Ok."),
    *chatter(3),
    user("Cancel it."),
    *step("cancel", {"id": "A-1042"}, "ok"),
]


def test_the_bill_is_the_sum_worked_out_by_hand(replay):
    history = [user("word " * 3000), assistant("Ok."), user("more " * 500), assistant("Ok.")]
    first, second = (report_of(history[:end], "default").tokens_before for end in (1, 3))
    _, (everything, _, cut) = replay(history, "--cache-read", "0.5", "--cache-write", "2", policy="keep_last: 1")
    found = first - first % 128
    warm = 2 * first + 0.5 * found + 2 * (second - found)
    short = report_of(history[:3], "keep_last: 1").tokens_after  # too short to be cached
    assert cut["warm_bill"] == pytest.approx((2 * first + short) / warm)
    assert cut["tokens"] == cut["cold_bill"] == pytest.approx((first + short) / (first + second))
    assert everything["warm_dollars"] / everything["cold_dollars"] == pytest.approx(warm / (first + second))


def test_a_sliding_window_sends_less_and_costs_more_and_a_stepped_cut_does_not(replay):
    flags = "--window", "120", "--model", "gpt-5.6"
    _, (_, window, stepped) = replay(chatter(250), *flags, policy="keep_last: 60, drop_beyond: 200")
    assert window["tokens"] < 1 < window["warm_bill"] and stepped["warm_bill"] < 1


def test_summary_calls_are_on_the_bill_once_for_each_move(replay):
    cut = "keep_last: 3, summarize_beyond: 21"
    built_in, by_model = (
        replay(chatter(50), policy=cut + more)[1][2] for more in ("", ", summary: {model: gpt-4o-mini}")
    )
    assert (built_in["summary_calls"], by_model["summary_calls"]) == (0, 4)
    assert by_model["mean_tokens"] > built_in["mean_tokens"]
    assert (
        built_in["cold_bill"] == pytest.approx(built_in["tokens"])
        and by_model["cold_bill"] > by_model["tokens"] + 0.001
    )


def test_an_unknown_model_gets_no_made_up_price(replay):
    assert replay(ORDER, "--model", "our-own")[1][0]["warm_dollars"] is None


def test_a_lost_value_is_shown_with_where_it_stood_and_fails_the_gate(replay):
    status, rows = replay(ORDER, "--min-kept", "0.9")
    assert (status, rows[2]["kept"]) == (1, 0)
    assert [(e["value"], e["used_in"], e["stated"]) for e in rows[2]["examples"]] == [
        ("A-1042", 9, "user: …My order is A-1042.…")
    ]
    assert replay(ORDER, "--max-bill", "1")[0] == 0
    assert replay(ORDER, "--max-bill", "0.1")[0] == 1


def test_a_gate_with_nothing_to_judge_does_not_pass(replay):
    assert replay(chatter(3), "--min-kept", "0.5")[0] == 1


def test_the_page_renders_loads_nothing_and_shows_markup_as_text(replay, tmp_path):
    chromium = need("chromium")
    markup = "<script>document.title='ran'</script><img src=outside.png>"
    page = tmp_path / "report.html"
    replay([user(f"A-1042 {markup}"), *ORDER[1:-3], user(markup), *ORDER[-2:]], "--html", str(page))
    # A frame around the page measures it from outside.
    (tmp_path / "frame.html").write_text(
        """<iframe src="report.html" width="380" height="900" onload="
        const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
        document.body.textContent = JSON.stringify({
          title: page.title, text: page.body.innerText, overflows: page.documentElement.scrollWidth > 380,
          lines: all('polyline').filter(line => line.getBoundingClientRect().width > 100).length,
          loaders: all('script, img, iframe, object, [src], [href]:not([href^=data])').length,
          loaded: this.contentWindow.performance.getEntriesByType('resource').length,
        }).replaceAll('<', '\\\\u003c').replaceAll('>', '\\\\u003e')"></iframe>"""
    )
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
        "--disable-component-update --allow-file-access-from-files --dump-dom"
    ).split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(dom[dom.index("{") : dom.rindex("}") + 1])
    assert markup in seen.pop("text")
    assert seen == {"title": "Trimline replay", "overflows": False, "lines": 3, "loaders": 0, "loaded": 0}
    assert "url(" not in page.read_text() and "@import" not in page.read_text()


def test_the_page_shows_control_characters_instead_of_obeying_them(replay, tmp_path):
    replay([user("A-1042 \x00\x1b[2J\u202eabc\r\nNext line"), *ORDER[1:]], "--html", str(tmp_path / "report.html"))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "\\x00\\x1b[2J\\u202eabc\nNext line" in page and not set("\x00\x1b\u202e") & set(page)
