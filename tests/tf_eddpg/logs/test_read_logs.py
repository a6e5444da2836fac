import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serving.common.errors import UserError
from serving.common.flag_parsers import MappingParser
from tf_eddpg.logs import LogSpec, read_logs, table

HEADER = "time,obs0,obs1,action,reward\n"
ROWS = "0.00,1.5,-2,0.25,-1\n0.02,2.5,-3,0.5,\n0.04,1234.5,-4,0.75,-3\n"
SAMPLE = HEADER + ROWS
TICK_HEADER = "seconds,lateness_us,latency_us,status,observation_0,proposed_0,sent_0"
fuzz = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "a.csv"

    def write_and_read(text, columns="", encoding="utf-8", **spec):
        path.write_bytes(text.encode(encoding))
        mapping = MappingParser("log_columns").parse(columns)
        return read_logs(str(path), LogSpec(columns=mapping, **spec))

    return write_and_read


def assert_matches_sample(contents):
    [trajectory] = contents.trajectories
    assert trajectory.observations.tolist() == [[1.5, -2], [2.5, -3], [1234.5, -4]]
    assert trajectory.actions.tolist() == [[0.25], [0.5]]
    np.testing.assert_array_equal(trajectory.rewards, [-1, np.nan])
    assert (contents.period, trajectory.terminated) == (0.02, False)


def get_observations(contents):
    return [trajectory.observations[:, 0].tolist() for trajectory in contents.trajectories]


def replace_times(header, *times):
    rows = (time + row[4:] for time, row in zip(times, ROWS.splitlines(True), strict=True))
    return HEADER.replace("time", header) + "".join(rows)


def format_tick_log(times, lateness, statuses=None, episodes=None):
    lines = [TICK_HEADER + (",episode,reward,inference_us" if episodes else "")]
    for index, time in enumerate(times):
        status = statuses[index] if statuses else "ok"
        suffix = f",{episodes[index]},,9.0" if episodes else ""
        lines.append(f"{time},{lateness[index]},50.0,{status},{index},9,{index / 2}{suffix}")
    return "\n".join([*lines, ""])


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace("\n", "\n\n,,,,\n"),
        SAMPLE.replace(",", "\t"),
        SAMPLE.replace(",", " | "),
        SAMPLE.replace(",\n", ",nan\n").replace(",", "   "),
        "sep=;\n" + SAMPLE.replace(",", ";").replace(".", ","),
        SAMPLE.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        SAMPLE.replace("1234.5", '"1,234.5"').replace("-", "\N{MINUS SIGN}"),
        "PID run, action vs time\n\n" + SAMPLE + "End of log\n",
        HEADER + "s,rad,1/s,V,\n" + ROWS,
        " Time (s),OBS 0,Obs[1],U [V],Reward\n" + ROWS,
        SAMPLE.replace("0.02,", "# note\n" + HEADER + "0.02,"),
        SAMPLE + "0.06,4.",
        SAMPLE + '0.06,"4.',
        SAMPLE + "0.06,4,5,6,1e",
        "u,note,obs_2,reward,obs_1,t\n.25,a,-2,-1,1.5,0\n.5,,-3,,2.5,.02\n0,,-4,,1234.5,.04\n",
        replace_times("t", *(f"31.01.2026 14:30:00.0{digit}" for digit in "024")),
        replace_times("t", *(f"2026/1/31 14:30:00.0{digit}" for digit in "024")),
        replace_times("time_ms", "0", "20", "40"),
        replace_times("t [\N{MICRO SIGN}s]", "0", "20000", "40000"),
        replace_times("time", "9:59:59.98", "10:00:00", "10:00:00.02"),
        replace_times("timestamp", *(f"2026-01-31T14:30:00.0{digit}Z" for digit in "024")),
    ],
)
def test_read_logs_accepts_format_variants(read_text, text):
    assert_matches_sample(read_text(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_logs_decodes_text(read_text, encoding):
    assert_matches_sample(read_text("Prüfstand\n" + SAMPLE, encoding=encoding))


@pytest.mark.parametrize(
    "names", ["[angle,speed]", "['angle', 'speed']", '["Angle (rad)","speed"]']
)
def test_read_logs_applies_column_mapping(read_text, names):
    columns = f"time=clock,observation={names},action=voltage,reward=r"
    contents = read_text("clock,Angle (rad),speed,voltage,r\n" + ROWS, columns)
    assert_matches_sample(contents)
    assert contents.observation_names == ["Angle (rad)", "speed"]
    assert contents.action_names == ["voltage"]


@pytest.mark.parametrize(("decimal", "expected"), [("comma", 1.234), ("point", 1234)])
def test_read_logs_applies_decimal_option(read_text, decimal, expected):
    contents = read_text("obs;u\n1,234;0\n2;0\n", f"decimal={decimal}")
    assert get_observations(contents) == [[expected, 2]]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 23, 39, 62, 78, 100], [[0, 1, 2, 3, 4, 5]]),
        ([0, 20, 40, 80, 100, 120], [[0, 1, 2], [3, 4, 5]]),
        ([0, 20, 40, 0, 20, 40], [[0, 1, 2], [3, 4, 5]]),
        ([0, 20, "", 60, 80, 100], [[0, 1], [3, 4, 5]]),
    ],
)
def test_read_logs_splits_at_time_gaps_but_not_jitter(read_text, times, expected):
    text = "t,obs,u\n" + "".join(f"{time},{index},0\n" for index, time in enumerate(times))
    assert get_observations(read_text(text, "time_unit=ms", period=0.02)) == expected


@pytest.mark.parametrize(
    ("rows", "expected", "terminated"),
    [
        ("0,1,0,a 1,1,0,a ,1,0,a 3,1,0,a 4,1,0,a", [[0, 1], [3, 4]], [False, False]),
        ("0,1,0,a 1,,0,a 2,1,0,a 3,1,0,a", [[0, 1], [2, 3]], [False, False]),
        ("0,1,0,a 1,1,0, 2,1,0,b 3,1,0,", [[0, 1], [2, 3]], [False, False]),
        ("0,1,0,a 1,1,1,a 2,1,0,a 3,1,0,a", [[0, 1], [2, 3]], [True, False]),
        ("0,1,0,a 1,1,True,a 2,,,a 3,1,0,a 4,1,0,a", [[0, 1, 2], [3, 4]], [True, False]),
    ],
)
def test_read_logs_splits_at_missing_values_and_episode_ends(read_text, rows, expected, terminated):
    contents = read_text("obs,u,done,episode\n" + rows.replace(" ", "\n") + "\n")
    assert get_observations(contents) == expected
    assert [trajectory.terminated for trajectory in contents.trajectories] == terminated
    assert contents.period is None


def test_read_logs_uses_sent_actions_and_skips_faulty_ticks(read_text):
    text = format_tick_log([0, 0.02, 0.04, 0.06, 0.08], [0.3] * 5, ["ok", "ok", "late", "ok", "ok"])
    first, second = read_text(text, "action=voltage,time_unit=ms", period=0.02).trajectories
    assert (first.actions.tolist(), second.actions.tolist()) == ([[0]], [[1.5]])
    assert second.location.endswith("a.csv:5")


def test_read_logs_finds_resets_in_tick_log_without_episodes(read_text):
    text = format_tick_log([0, 0.02, 0.04, 0.0602, 0.0802], [0, 0.1, 0, 0, 0.1])
    assert get_observations(read_text(text)) == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("period", [None, 0.05])
def test_read_logs_uses_row_order_for_norealtime_tick_log(read_text, period):
    text = format_tick_log([0, 4e-4, 5e-4, 9e-4, 11e-4], [0] * 5, episodes=[0, 0, 0, 1, 1])
    contents = read_text(text, period=period)
    assert (get_observations(contents), contents.period) == ([[0, 1, 2], [3, 4]], period)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", {}, "a.csv:1: no header"),
        (HEADER, {}, "a.csv:1: no data rows"),
        (HEADER + "0,1,2,3,4\n", {}, "a.csv:2: the log has no transition"),
        ("a,b\n1,2\n", {}, "a.csv:1: no observation column among 'a', 'b'"),
        (SAMPLE.replace("2.5", "2.x"), {}, "a.csv:3: column 'obs0': '2.x' is not a number"),
        (SAMPLE.replace("2.5", "2_5"), {}, "a.csv:3: column 'obs0'"),
        (SAMPLE.replace("2.5", '"2,5"'), {}, "a.csv:3: column 'obs0'.*decimal comma"),
        (SAMPLE.replace("1.5", "1,5"), {}, "a.csv:2: column 6 has no name"),
        (SAMPLE.replace("1.5,", ""), {}, "a.csv:2: column 'reward' is missing"),
        (SAMPLE.replace("2.5", '"2.5'), {}, "a.csv:3: invalid CSV"),
        (SAMPLE.replace("obs1", "obs2"), {}, "'obs0', 'obs2' are not numbered"),
        (SAMPLE.replace("reward", "t"), {}, "'time', 't' are not unique"),
        (SAMPLE.replace("time", "time (ticks)"), {}, "unknown or conflicting unit"),
        ("obs;u\n1,234;0\n2;0\n", {}, "a.csv:2: column 'obs': '1,234' is ambiguous"),
        ("obs,u,done\n1,0,2\n2,0,0\n", {}, "a.csv:2: column 'done'"),
        (replace_times("t", "0", "20", "40"), {}, "a.csv:1: column 't' has no unit"),
        (replace_times("t", "46053.6", "46053.60001", "46053.60002"), {}, "has no unit"),
        (replace_times("t", "0", "0", "0"), {}, "a.csv:3: column 't'.*constant period"),
        (replace_times("t", *["01/02/2026 10:00"] * 3), {}, "a.csv:2: column 't'.*ISO 8601"),
        (format_tick_log([0, 4e-4, 5e-4], [0] * 3), {}, "--norealtime.*'episode'"),
        (format_tick_log([0, 1], [1, 1], ["ok", "x"]), {}, "a.csv:3: column 'status'"),
        (SAMPLE, {"period": 0.05}, "period of 0.02 s, but the expected period is 0.05 s"),
        (SAMPLE, {"observation_size": 3}, "size is 2 .* expected size is 3"),
        (SAMPLE, {"columns": "action=actoin"}, "did you mean action"),
        (SAMPLE, {"columns": "actions=u"}, "unknown key 'actions'"),
        (SAMPLE, {"columns": "time=[a,b]"}, "time must be one column name"),
        (SAMPLE, {"columns": "time=obs0,action=obs0"}, "'obs0' twice"),
        pytest.param("obs,u" + ",x" * 999, {}, "1,000 columns", id="column_limit"),
        pytest.param("\n" * 2_000_001, {}, "2,000,000 lines", id="line_limit"),
    ],
)
def test_read_logs_rejects_invalid_input(read_text, text, arguments, message):
    with pytest.raises(UserError, match=message):
        read_text(text, **arguments)


@pytest.mark.parametrize("value", ["1e39", "-1.8e308", "inf"])
def test_read_logs_treats_value_beyond_float32_as_missing(read_text, value):
    rows = "1,0,0", f"2,0,{value}", f"3,{value},0", "4,0,0", "5,0,0", f"{value},0,0"
    contents = read_text("\n".join(["obs,u,reward", *rows, ""]))
    assert get_observations(contents) == [[1, 2, 3], [4, 5]]
    np.testing.assert_array_equal(contents.trajectories[0].rewards, [0, np.nan])


def test_read_logs_joins_chunks_of_rows(read_text, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELL_COUNT", 10)  # two rows
    assert_matches_sample(read_text(SAMPLE))
    with pytest.raises(UserError, match=r"a\.csv:4: column 'obs1': 'x' is not a number"):
        read_text(SAMPLE.replace("-4", "x"))


def test_read_logs_expands_paths_and_reads_each_file_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.csv").write_text(SAMPLE)
    (tmp_path / "b.csv").write_text(SAMPLE)
    contents = read_logs("~/b.csv, ~/*.csv", LogSpec())
    locations = [trajectory.location for trajectory in contents.trajectories]
    assert locations == [f"{tmp_path / 'b.csv'}:2", f"{tmp_path / 'a.csv'}:2"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("", "names no file"),
        ("c.csv", "no file matches"),
        (".", "not a regular file"),
        ("large.csv", "256 MiB"),
        ("a.csv,b.csv", "b.csv:1: .* 1 s, but the expected period is 0.02 s"),
    ],
)
def test_read_logs_rejects_invalid_paths(tmp_path, monkeypatch, paths, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(SAMPLE)
    (tmp_path / "b.csv").write_text(replace_times("time", "0", "1", "2"))
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(256 * 2**20 + 1)
    with pytest.raises(UserError, match=message):
        read_logs(paths, LogSpec())


@fuzz
@given(st.lists(st.floats(-3.4e38, 3.4e38), min_size=2), st.sampled_from(".,"))
def test_read_logs_round_trips_numbers(read_text, values, decimal_mark):
    text = "obs;u\n" + "".join(f"{value!r};0.5\n" for value in values)
    assert get_observations(read_text(text.replace(".", decimal_mark))) == [values]


@fuzz
@given(st.integers(0, len(SAMPLE)), st.integers(0, 5), st.text('01.,;-e"\n\r\0 #:', max_size=6))
def test_read_logs_returns_finite_values_or_raises_user_error(read_text, start, length, text):
    try:
        contents = read_text(SAMPLE[:start] + text + SAMPLE[start + length :])
    except UserError as error:
        assert "a.csv:" in str(error) and "\n" not in str(error)
    else:
        assert all(np.isfinite(item.observations).all() for item in contents.trajectories)
