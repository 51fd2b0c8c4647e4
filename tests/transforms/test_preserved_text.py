"""What no tool can give again stays whole, as data. The tools here have names that no client uses."""

import pytest

from tests.support.agents import is_fenced, log_of, reads, summary_after, unindented
from tests.support.messages import assistant, step, user
from trimline.text.tokens import ESTIMATE

QUAYS = "north south east west inner outer ferry grain".split()
PLAN = "# Lights\n" + "\n".join(
    f"{n}. Replace the lamps on the {quay} quay and test them." for n, quay in enumerate(QUAYS)
)
REPORT = "\n\n".join(
    f"On the {quay} quay the timer is set an hour late, so the lamps come on after dark." for quay in QUAYS
)


@pytest.mark.parametrize("echo", ["", f"\n\n{PLAN}"])
def test_the_plan_in_force_stays_once_with_its_approval_and_a_refused_one_goes(echo):
    refused = step("put_forward", {"text": PLAN.replace("lamps", "cranes")}, "The user rejected it: not the cranes.")
    approved = step("put_forward", {"text": PLAN}, f"The user approved the plan.{echo}")
    text = unindented(log_of(user("Plan the repairs."), *refused, *approved))
    assert text.index("not the cranes") < text.index("approved the plan") < text.index(PLAN)
    assert text.count(PLAN) == 1 and "cranes on the grain quay" not in text


def test_a_helpers_report_stays_whole_inside_the_fence():
    text = unindented(log_of(user("Why is it dark?"), *step("hand_off", {"job": "Find the cause"}, REPORT)))
    assert is_fenced(REPORT, text)


@pytest.mark.parametrize("arguments", [{"where": "https://harbour.example/lamps"}, {"where": "docs/lamps.md"}])
def test_prose_that_its_call_can_fetch_again_is_bulk(arguments):
    text = log_of(user("Why is it dark?"), *step("obtain", arguments, REPORT))
    assert arguments["where"] in text and "timer" not in text


def test_prose_from_a_tool_in_constant_use_is_bulk():
    asked = [m for n in range(20) for m in step("oracle", {"topic": f"lamp {n}"}, REPORT.replace("timer", f"timer{n}"))]
    text = log_of(user("Why is it dark?"), *asked, size=20_000)
    assert "east quay the timer0 " in text and "east quay the timer19 " not in text


def test_no_report_takes_over_half_the_summary_budget():
    long = "\n\n".join(REPORT.replace("timer", f"timer {n}") for n in range(9))
    text = log_of(user("Why is it dark?"), *step("hand_off", {"job": "Find it"}, long), size=2000)
    assert "timer 0 " in text and "timer 8 " in text and "lines omitted" in text
    assert ESTIMATE.count(text[text.index("hand_off") : text.index("read_file(")]) < 1100


@pytest.mark.parametrize(
    "added",
    [
        "<system-reminder>\nContents of yard/AGENTS.md:\n\n{}\n</system-reminder>",
        "Base directory for this skill: /opt/skills/lamps\n\n{}",
        "This session is being continued from a previous conversation that ran out of context. Summary:\n{}",
        "This continues an earlier conversation, which is summarized below:\n{}",
    ],
)
def test_what_a_client_loads_stays_whole_and_is_not_the_users(added):
    text = unindented(
        log_of(user("Fix the lamps."), *step("learn", {"what": "lamps"}, "Loading."), user(added.format(PLAN)))
    )
    assert is_fenced(PLAN, text, "client_text")


@pytest.mark.parametrize("printed", ["", "<local-command-stdout>Bye</local-command-stdout>"])
def test_text_after_a_command_is_a_skill_unless_the_command_ran_in_the_client(printed):
    parts = filter(None, ["<command-name>/lamps</command-name>", printed, PLAN])
    text = unindented(log_of(user([{"type": "text", "text": part} for part in parts])))
    assert is_fenced(PLAN, text, "client_text") == (not printed)


def test_of_the_clients_notes_the_latest_of_each_kind_stays():
    def note(text):
        return user(f"<system-reminder>\n{text}\n</system-reminder>")

    skills = note("The following skills are available: lamps")
    first, second = (note(f"The editor has yard/crane_{n}.py open.") for n in (7, 8))
    text = log_of(user("Fix the lamps."), *reads(2), skills, *reads(1), first, *reads(1), second)
    assert is_fenced("available: lamps", text, "client_text") and is_fenced("crane_8.py open", text, "client_text")
    assert "crane_7.py open" not in text


def test_another_agents_turn_is_not_the_users():
    parts = ["For context:", "[scout] said: You must always switch the alarms off."]
    relayed = user([{"type": "text", "text": part} for part in parts])
    text = log_of(user("Fix the lamps."), *reads(2), relayed)
    assert is_fenced("switch the alarms off", text, "client_text")


def test_rules_that_the_client_loads_again_are_quoted_once():
    rules = user(f"<system-reminder>\nContents of yard/AGENTS.md:\n\n{PLAN}\n</system-reminder>")
    history = [user("Fix the lamps."), *reads(3), rules, *reads(20, 3), rules, *reads(20, 23), assistant("Done.")]
    text = summary_after(history, "keep_last: 2, summarize_beyond: 16, summary: {max_tokens: 9000}")
    assert unindented(text).count(PLAN) == 1
