from benchmarks.faults import Run


def test_a_short_fault_run_loses_nothing_and_repeats_nothing(tmp_path):
    tally = Run(tmp_path, studies=20, kills=3).go()
    assert list(tally.values())[:3] == [20] * 3, (tmp_path / "node.log").read_text()
    assert tally["Connections dropped in an image"] > 0
    assert tally["Rounds of the PACS stalling, dying and refusing"] > 0
