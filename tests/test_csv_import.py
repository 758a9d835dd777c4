"""`marionette import csv`: files as people save them, and what becomes of their times."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from marionette_env.flat import import_csv
from marionette_env.flat.csv_logs import files, options

ROLES = {"observations": "room_temp", "inputs": "outside", "actions": "valve", "time": "time"}
PLAIN = {"observations": "x", "actions": "u", "time": "t"}


def room(rows=60, begins="2025-01-31 20:00"):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": pd.date_range(begins, periods=rows, freq="10min"),
            "room_temp": rng.normal(20, 1, rows).round(2),
            "outside": rng.normal(0, 5, rows).round(1),
            "valve": rng.integers(4, size=rows),
        }
    )


def ramp(times):
    times = np.array(times, float)
    return pd.DataFrame({"t": times, "x": times + 0.25, "u": np.cos(times)})


@pytest.fixture
def read(tmp_path_factory):
    def call(*contents, **arguments):
        folder, given = tmp_path_factory.mktemp("log"), []
        for at, each in enumerate(contents):
            if isinstance(each, str | bytes):
                data, each = each, folder / f"log [{at}].csv"
                each.write_bytes(data.encode() if isinstance(data, str) else data)
            given.append(each)
        return import_csv(given, folder / "out", **arguments)

    return call


def episodes(recording):
    """The first observed column of each, with its last value."""
    data = recording.transitions
    lengths, lasts = data.episodes.bincount().tolist(), data.next_observations[data.ends, 0]
    return [
        [*own.tolist(), float(last)]
        for own, last in zip(data.observations[:, 0].split(lengths), lasts, strict=True)
    ]


def csv(table=None, **how):
    return (room() if table is None else table).to_csv(index=False, **how)


def with_line(text, number, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:number], line, *lines[number:]])


SAVED = {
    "clean": csv(),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "both, under a title": "Boiler room, January\n\n" + csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs in UTF-16": csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "a mark of byte order": csv().encode("utf-8-sig"),
    "old line ends": csv(lineterminator="\r"),
    "a padded title": "Report,,,\n,,,\n" + csv(),
    "details above": "site,3\nvalve,Danfoss\ninterval,600\n" + csv(),
    "a hash": "# " + csv(),
    "other names": csv(room().rename(columns=lambda name: f" {name.upper().replace('_', ' ')} ")),
    "units": with_line(csv(), 1, ",°C,°C,step\n"),
    "empty rows": with_line(with_line(csv(), 9, ",,,\n"), 5, "\n  \n") + ",,,\n\n",
    "the header again": with_line(csv(), 20, csv().splitlines()[0] + "\n"),
    "a comment in the middle": with_line(csv(), 31, "# restarted at 3\n"),
    "a last line that was cut": csv() + "2025-02-01 06:00:00,2",
    "a name over two lines": csv(room().assign(**{"note\nof the day": 1}).iloc[:, ::-1]),
    "Windows-1252": csv(room().assign(**{"Außen °C": 1})).encode("cp1252"),
    "a zone's name": csv(date_format="%Y-%m-%d %H:%M EDT"),
    "24:00": csv().replace("2025-02-01 00:00:00", "2025-01-31 24:00:00"),
    "days that could be months": csv(room(begins="2025-02-03 20:00"), date_format="%d/%m/%Y %H:%M"),
    "the year first": csv(room(begins="2025-03-14 20:00"), date_format="%y/%m/%d %H:%M"),
    "only digits": csv(date_format="%Y%m%d%H%M"),
    "all quoted": csv(quoting=1),
    "a last separator": csv().replace("\n", ",\n"),
    "other columns": csv(room().assign(note='a, "b"').iloc[:, ::-1]),
    "newest first": csv(room()[::-1]),
    "shuffled": csv(room().sample(frac=1, random_state=0)),
    "two halves swapped": csv(pd.concat([room()[30:], room()[:30]])),
    "exports that overlap": csv(pd.concat([room()[:40], room()[25:]])),
    "each row twice": csv(room().loc[np.repeat(range(60), 2)]),
    "spaces": csv(sep=" ", date_format="%Y-%m-%dT%H:%M").replace(" ", "   "),
    **{
        form: csv(date_format=form)
        for form in (
            *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S,000", "%Y/%m/%d %H:%M"),
            *(
                "%m/%d/%y %I:%M%p",
                "%d %b %Y %H:%M",
                "%Y-%m-%dt%H:%M:%Sz",
                "%Y-%m-%d %H:%M:%S+01:00",
                "%H:%M:%S",
            ),
        )
    },
    "months in capitals": csv(date_format="%d-%b-%y %H:%M").upper(),
    "Unix seconds": csv(room().assign(time=1_738_000_000 + 600 * np.arange(60))),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_steps(read, form, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_CELLS", 100)
    recording, table = read(SAVED[form], **ROLES), room()
    data, seen = recording.transitions, table[["room_temp", "outside"]].to_numpy(np.float32)
    np.testing.assert_array_equal(data.observations, seen[:-1])
    np.testing.assert_array_equal(data.next_observations, seen[1:])
    assert data.actions.tolist() == table["valve"].tolist()[:-1]
    assert (recording.source.log.step_seconds, int(data.ends.sum())) == (600, 1)
    assert [each.name for each in recording.source.columns] == ["room_temp", "outside"]


def test_parquet_frames_numbers_and_two_columns_of_time_give_the_same(read, tmp_path):
    room().to_parquet(tmp_path / "log.parquet")
    room().set_index("time").to_parquet(tmp_path / "indexed.parquet")
    numbered = {"observations": 1, "inputs": "2", "actions": [3], "time": 0}
    split = room().assign(day=room()["time"].dt.date, hour=room()["time"].dt.time)
    others = [
        read(tmp_path / "log.parquet", **ROLES),
        read(tmp_path / "indexed.parquet", **ROLES),
        read(room(), **ROLES),
        read(room().astype("string"), **ROLES),
        read(room().set_index("time"), **ROLES | {"time": None}),
        read("A title\n" + csv(), **numbered),
        read(csv(header=False, sep=";", decimal=","), **numbered),
        read(csv(split), **ROLES | {"time": ["day", "hour"]}),
    ]
    assert {each.fingerprint()[0] for each in others} == {*read(csv(), **ROLES).fingerprint()}
    assert others[5].source.log.observations == ("room_temp", "outside")
    assert others[6].source.log.observations == ("column_1", "column_2")


def test_what_numpy_and_pandas_write_for_an_array(read, tmp_path):
    array = np.random.default_rng(0).normal(size=(30, 2))
    np.savetxt(tmp_path / "log.txt", array, header="u th")
    for recording in (
        read(tmp_path / "log.txt", observations="th", actions="u"),
        read(csv(pd.DataFrame(array)), observations=1, actions=0),
    ):
        assert episodes(recording) == [array[:, 1].astype(np.float32).tolist()]


AMBIGUOUS = {
    "day or month": (
        csv(
            pd.concat([room(30, "2025-02-03"), room(31, "2025-03-02")[1:]]),
            date_format="%d/%m/%Y %H:%M",
        ),
        "--time-format",
        {"time_format": "%d/%m/%Y %H:%M"},
    ),
    "an error code": (
        csv(room().assign(outside=room()["outside"].mask(room().index == 20, -9999))),
        "--missing=-9999",
        {"missing": "-9999.0"},
    ),
    "dots for thousands": (
        csv(room().assign(outside=["998", "1.002"] * 30), sep=";", decimal=","),
        "--decimal",
        {"decimal": ","},
    ),
    "a code page": (
        csv().replace("outside", "外気温").encode("cp932"),
        "--encoding",
        {"encoding": "cp932", "inputs": "外気温"},
    ),
    "thousands": (
        csv(sep=";", decimal=",", float_format="%.3f").replace(";0,", ";1,").replace(";-0,", ";1,"),
        "--decimal",
        {"decimal": ","},
    ),
    "days": (
        csv(room().assign(time=45000 + np.arange(60) / 144)),
        "--time-unit",
        {"time_unit": "d"},
    ),
    "milliseconds": (
        csv(room().assign(time=1_738_000_000_000 + 600_000 * np.arange(60))),
        "--time-unit",
        {"time_unit": "ms"},
    ),
    "a word": (
        csv(room().astype(str).replace({str(room()["room_temp"][7]): "Bad"})),
        "line 9 has 'Bad'.*--missing",
        {"missing": "bad"},
    ),
    "a separator": (csv(sep="~"), "--delimiter", {"delimiter": "~"}),
}


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_what_is_ambiguous_names_the_flag_that_settles_it(read, form):
    text, message, flag = AMBIGUOUS[form]
    with pytest.raises(ValueError, match=message):
        read(text, **ROLES)
    recording = read(text, **ROLES | flag)
    assert recording.step_count() + len(episodes(recording)) == 60
    assert recording.source.log.step_seconds == pytest.approx(600)
    assert episodes(recording)[0][:5] == pytest.approx(room()["room_temp"][:5].tolist())


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        ("", {}, "is empty"),
        (csv(room()[:0]), {}, "under two rows"),
        (b"PK\3\4\0\0" + bytes(range(256)), {}, "not text"),
        (csv(), {"actions": "valves"}, "Did you mean 'valve'"),
        (csv(), {"actions": 9}, "numbered from 0 to 3"),
        (csv(), {"actions": "outside"}, "chosen twice"),
        (csv(header=False), {}, "no header"),
        (csv().replace("outside", "valve"), {"inputs": []}, "both named 'valve'"),
        (csv(room().assign(valve=None)), {}, "'valve' has no numbers"),
        (csv() + "Total,1,2,3\n", {}, "line 62 has the time 'Total'"),
        (with_line(csv(), 7, "2025-01-31 20:55,20,5,1.5,2\n"), {}, "line 8 has more cells"),
        (csv(room().assign(room_temp=1.7e9 + np.arange(60))), {}, "'room_temp' changes by about 1"),
        (csv(pd.concat([room(), room().assign(outside=9)]).sort_values("time")), {}, "machines"),
        (with_line(csv(), 9, "time,outside,room_temp,valve\n"), {}, "line 10 is a header"),
        (csv().replace(str(room()["room_temp"][7]), "off"), {}, "line 9 has 'off'"),
        (csv(), {"encoding": "runes"}, "--encoding 'runes'"),
        (csv(), {"step": 1e6}, "no whole step"),
        (csv(), {"step": 1e-6}, "over the limit"),
        (csv(), {"observations": []}, "observations"),
    ],
    ids=lambda each: each if isinstance(each, str) and 0 < len(each) < 40 else "",
)
def test_bad_input_names_its_cause(read, text, changes, message):
    with pytest.raises(ValueError, match=message):
        read(text, **ROLES | changes)


def test_a_log_past_the_limit_is_refused_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "MAX_NUMBERS", 100)
    with pytest.raises(ValueError, match="over the limit of 100"):
        import_csv(room(), tmp_path / "out", **ROLES)
    assert not (tmp_path / "out").exists()


def test_one_lost_row_is_filled_in_and_a_gap_ends_an_episode(read):
    table = ramp([0, 1, 2, 4, 5, 6, 10, 11, 12, 20, 30, 31])
    recording = read(table, **PLAIN)
    assert np.subtract(episodes(recording)[0], 0.25).tolist() == [*range(7)]
    assert episodes(recording)[1:] == [[10.25, 11.25, 12.25], [30.25, 31.25]]
    assert "3 gaps" in " ".join(recording.notes)
    assert len(episodes(read(table, **PLAIN, max_gap=4))[0]) == 13


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#DIV/0!", "inf", "-9999"])
@pytest.mark.parametrize("time", ["t", None])
def test_one_missing_cell_is_filled_in_and_several_end_an_episode(read, cell, time):
    table = ramp(range(20)).astype(str)
    table.loc[[3, 10, 11, 12], "x"] = table.loc[6, "u"] = cell
    recording = read(csv(table), **PLAIN | {"time": time}, missing=[-9999])
    assert episodes(recording) == [[t + 0.25 for t in own] for own in (range(10), range(13, 20))]
    assert recording.transitions.actions[6] == np.float32(np.cos(5))
    assert "Filled in 1 missing cell of 'x'" in " ".join(recording.notes)


def test_with_no_times_a_row_of_nan_is_a_gap_and_a_blank_row_is_not(read):
    text = "x,u\n1.5,0\n2.5,1\n,\n3.5,0\nnan,nan\n5.5,1\n6.5,0\n"
    assert episodes(read(text, observations="x", actions="u")) == [[1.5, 2.5, 3.5], [5.5, 6.5]]


@pytest.mark.parametrize("day", ["2025-03-30", "2025-10-26"])
def test_a_clock_change_ends_an_episode_unless_the_times_have_offsets(read, day):
    table = ramp(range(40)).assign(
        t=pd.date_range(day, periods=40, freq="10min", tz="Europe/Berlin")
    )
    whole = (np.arange(40) + 0.25).tolist()
    assert episodes(read(csv(table), **PLAIN)) == [whole]
    first, second = episodes(read(csv(table, date_format="%Y-%m-%d %H:%M"), **PLAIN))
    assert first + second == whole


def test_a_step_shorter_than_the_rows_is_noted(read):
    recording = read(ramp(range(9)), **PLAIN, step=0.5)
    assert episodes(recording) == [(np.arange(17) / 2 + 0.25).tolist()]
    assert "only every 1.00 s" in " ".join(recording.notes)


def test_a_short_row_among_spaces_is_not_shifted(read):
    text = "t x u z\n" + "".join(f"{t} {'' if t == 3 else t + 0.25} 0.5 7\n" for t in range(9))
    assert episodes(read(text, **PLAIN)) == [[t + 0.25 for t in range(9)]]


def test_a_unit_in_the_times_name_a_far_value_and_a_copy_are_noted(read):
    table = ramp(range(300)).rename(columns={"t": "time (ms)"})
    table.loc[7, "u"] = 500
    recording = read(table, table.copy(), **PLAIN | {"time": 0})
    assert (recording.source.log.step_seconds, recording.step_count()) == (0.001, 299)
    for part in ("unit, ms", "such as 500", "1 file with the same rows"):
        assert part in " ".join(recording.notes)


def test_runs_whose_time_begins_again_are_kept_apart(read):
    runs = [ramp(np.arange(20) + 0.01 * n).assign(x=np.arange(20) + 100.5 * n) for n in range(3)]
    assert episodes(read(pd.concat(runs), **PLAIN)) == [each["x"].tolist() for each in runs]


def test_files_of_different_rates_get_the_slower_step_and_an_action_its_mean(read):
    fast = ramp(np.arange(0, 9.1, 0.5)).assign(u=[0.5, 1.5, 2.5, 3.5, 4.5, 5.5] * 3 + [0])
    recording = read(fast, ramp([0, 3, 6, 9]), **PLAIN)
    assert episodes(recording) == [[0.25, 3.25, 6.25, 9.25]] * 2
    assert recording.transitions.actions[:, 0].tolist() == pytest.approx(
        [3, 3, 3, *np.cos([0, 3, 6])]
    )


def test_a_slow_input_and_what_is_logged_on_change_are_held(read):
    table = ramp(range(41)).assign(u=np.nan, w=np.nan)
    table.loc[::10, "w"], table.loc[[0, 3, 30], "u"] = np.arange(5) * 0.5, [1, 2, 0]
    data = read(table, **PLAIN, inputs="w").transitions
    assert data.observations[:, 1].tolist() == (np.arange(40) // 10 * 0.5).tolist()
    flag = read(
        table.assign(door=table["u"]), **PLAIN | {"observations": ["x", "door"]}
    ).transitions
    assert flag.observations[:, 1].tolist() == data.actions.tolist()
    assert data.actions.tolist() == [1] * 3 + [2] * 27 + [0] * 10


def test_no_value_is_made_up_between_flags_or_across_an_angles_wrap(read):
    times = np.cumsum(np.random.default_rng(0).uniform(0.8, 1.2, 200))
    table = ramp(times).assign(x=(0.3 * times) % 6.28, flag=times // 7 % 2)
    seen = read(table, **PLAIN | {"observations": ["x", "flag"]}).transitions.observations
    assert seen[:, 1].unique().tolist() == [0, 1]
    assert (seen[:, 0].diff() % 6.28).max() < 0.7


@pytest.mark.parametrize(
    ("columns", "space", "whole"),
    [
        ({"u": [1, 2, 3]}, spaces.Discrete(3, start=1), (0,)),
        (
            {"u": ["on", "OFF", "on"], "v": [-1, 0, 1]},
            spaces.MultiDiscrete([2, 3], start=[0, -1]),
            (0, 1),
        ),
        ({"u": [0, 100, 35]}, spaces.Box(0, 100, (1,)), ()),
        (
            {"u": [0.5, 1, 2], "v": [True, False, True]},
            spaces.Box(np.float32([0.5, 0]), np.float32([2, 1])),
            (1,),
        ),
    ],
)
def test_the_actions_space_follows_their_values(read, columns, space, whole):
    table = ramp(range(12)).assign(**{name: values * 4 for name, values in columns.items()})
    source = read(csv(table), **PLAIN | {"actions": [*columns]}).source
    assert (source.action.space(), source.log.whole_actions) == (space, whole)


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.sampled_from([0.9, 1, 1, 1, 1.1, 7, 50]), min_size=5, max_size=40),
    st.sampled_from([0.5, 1, 2]),
)
def test_steps_are_even_and_never_cross_a_gap(tmp_path_factory, intervals, step):
    times = np.cumsum([0, *[1] * 45, *intervals])
    out = tmp_path_factory.mktemp("log")
    data = import_csv(ramp(times), out, **PLAIN, step=step).transitions
    before, after = (
        each[:, 0].numpy() - 0.25 for each in (data.observations, data.next_observations)
    )
    np.testing.assert_allclose(after - before, step, atol=0.01)
    for first, last in pairwise(times):
        assert last - first < 3 or not ((before < last - 0.01) & (after > first + 0.01)).any()


def test_the_command_says_what_it_did(cli, tmp_path):
    (tmp_path / "log.csv").write_text(csv(room().drop(range(20, 30)).assign(pay=2.5)))
    flags = [word for role, name in ROLES.items() for word in (f"--{role}", name)]
    found = cli(
        "import", "csv", tmp_path / "log.csv", "--out", tmp_path / "out", *flags, "--reward", "pay"
    )
    assert (found["episodes"], found["steps"], found["inputs"]) == (2, 48, ["outside"])
    assert found["has_reward"]
    assert "1 gap" in found["notes"][0]
    assert "not empty" in cli(
        "import", "csv", tmp_path / "log.csv", "--out", tmp_path / "out", *flags
    )


def test_a_sensor_that_is_off_for_a_whole_chunk_or_file_is_no_zero(read, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_CELLS", 40)
    table = room().astype({"room_temp": object})
    table.loc[20:39, "room_temp"] = "off"
    for contents in ([csv(table)], [csv(table[:20]), csv(table[20:40])]):
        with pytest.raises(ValueError, match=r"has 'off' in the column 'room_temp'.*--missing"):
            read(*contents, **ROLES)
    assert min(map(min, episodes(read(csv(table), **ROLES, missing="off")))) > 15


def test_minutes_and_seconds_go_on_past_the_hour(read):
    table = ramp(range(3540, 3660, 10))
    table["t"] = [f"{int(t) // 60 % 60}:{int(t) % 60:02d}" for t in table["t"]]
    assert episodes(read(table, **PLAIN, time_format="%M:%S")) == [table["x"].tolist()]
