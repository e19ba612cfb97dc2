import itertools

from fusion.data.compute.progress import progress_lines


def test_a_log_gets_a_line_now_and_then_and_none_from_a_short_step(caplog):
    caplog.set_level("INFO", "fusion")
    for total in (10, 2000):
        advance = progress_lines("Embedding", total, clock=itertools.count().__next__)
        for _ in range(total):
            advance(1)
    assert caplog.messages[0] == "Embedding: 10 of 2,000 after 0:00:10, about 0:33:10 to go"
    counts = [int(line.split()[1].replace(",", "")) for line in caplog.messages]
    assert counts == [10, 20, 40, 80, 160, 320, 620, 920, 1220, 1520, 1820]
