from mdlt_timm.runtime import progress


def test_the_time_left_leaves_out_a_slow_start_and_waits_for_a_settled_rate(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.Progress("probe", 601, "step") as counter:
        for seconds in [60, *[0.5] * 30]:
            now[0] += seconds
            counter.advance()
    assert capsys.readouterr().err.splitlines() == ["probe: 1/601", "probe: 31/601, 2.0 step/s, 04:45 left"]


def test_control_characters_in_names_never_reach_the_terminal(capsys, mdlt):
    progress.say("a\x1b[31m\tb\nc\x9b")
    assert capsys.readouterr().err == "a\\x1b[31m\tb\nc\\x9b\n"
    assert "no\\x1b[2J" in mdlt("inspect", "no\x1b[2J")[2]
