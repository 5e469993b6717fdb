"""Sheets as labs publish them. Each is read_content, or its message gives flags that read it."""

import csv
import io
import statistics as st

import pytest

from qqcover.errors import InputError
from qqcover.io.hints import Hint, ReadError

WT, KO = [0.82, 1.12, 1.09, 0.97, 1.31, 0.74], [0.85, 0.87, 0.94, 0.98, 1.46, 1.22]
BOTH = {"WT": WT, "KO": KO}
ROWS = [list(pair) for pair in zip(WT, KO, strict=True)]
OTHER = [[5.1, 6.3], [4.4, 7.9], [5.8, 6.6]]
MEAN, SD = [st.mean(WT), st.mean(KO)], [st.stdev(WT), st.stdev(KO)]
SEM = [sd / 6**0.5 for sd in SD]
WIDE = [[day, *WT[day::2], *KO[day::2]] for day in (0, 1)]


def label_rows(rows, labels="m1 m2 m3 m4 m5 m6 m7"):
    return [[label, *row] for label, row in zip(labels.split(), rows, strict=False)]


def round_values(row, digits):
    return [round(value, digits) for value in row]


def compute_means(rows):
    return [st.mean(column) for column in zip(*rows, strict=True)]


SHEETS = {
    "title and footnote": [["Fig. 2a"], [], ["WT", "KO"], *ROWS, [], ["Data are fold changes"]],
    "mean and sem": [["WT", "KO"], *ROWS, MEAN, SEM],
    "rounded mean and sd": [["WT", "KO"], *ROWS, round_values(MEAN, 2), round_values(SD, 2)],
    "mean alone": [["WT", "KO"], *ROWS, round_values(MEAN, 3)],
    "mean after a gap": [["WT", "KO"], *ROWS, [], round_values(MEAN, 2)],
    "total": [["WT", "KO"], *ROWS, round_values([sum(WT), sum(KO)], 2)],
    "median": [["WT", "KO"], *ROWS, [st.median(WT), st.median(KO)]],
    "geometric mean": [["WT", "KO"], *ROWS, [st.geometric_mean(WT), st.geometric_mean(KO)]],
    "a text id with no values": [
        ["id", "WT", "KO"],
        *label_rows([*ROWS[:3], [], *ROWS[3:]], "1 2 3 3b 4 5 6"),
    ],
    "fold changes after a gap": [["WT", "KO"], *ROWS, [], [1, 1.04]],
    "normalized copy": [["WT", "KO"], *ROWS, [], *[[a / MEAN[0], b / MEAN[0]] for a, b in ROWS]],
    "a word under ids": [["id", "WT", "KO"], *label_rows(ROWS, "1 2 3 4 5 6"), ["IQR", 0.26, 0.28]],
    "a lone label": [[None, "WT", "KO"], *[[None, *row] for row in ROWS], ["95% CI", 0.2, 0.3]],
    "a text id at the foot": [["id", "WT", "KO"], *label_rows(ROWS, "1 2 3 4 5 5b")],
    "n first": [["WT", "KO"], *ROWS, [6, 6], MEAN, SD],
    "mean on top": [["WT", "KO"], MEAN, *ROWS],
    "p-value under the mean": [["WT", "KO"], *ROWS, MEAN, SEM, [None, 0.74]],
    "labelled": [[None, "WT", "KO"], *label_rows(ROWS), *label_rows([MEAN, SEM], "Mean SEM")],
    "any label": [["id", "WT", "KO"], *label_rows(ROWS), ["Males", *round_values(MEAN, 3)]],
    "labels on the right": [["WT", "KO"], *ROWS, [*MEAN, "mean"], [*SD, "sd"]],
    "subtotals": [
        ["id", "WT", "KO"],
        *label_rows(ROWS[:3]),
        ["Males", *round_values(compute_means(ROWS[:3]), 2)],
        *label_rows(ROWS[3:], "f1 f2 f3"),
        ["Females", *round_values(compute_means(ROWS[3:]), 2)],
        ["Both", *round_values(MEAN, 2)],
    ],
    "summaries beside": [
        ["WT", "KO", None, None, "WT", "KO"],
        [*ROWS[0], None, "mean", *MEAN],
        [*ROWS[1], None, "sem", *SEM],
        *ROWS[2:],
    ],
    "t-test beside": [["WT", "KO"], [*ROWS[0], None, "P value", 0.74], *ROWS[1:]],
    "t-test under": [["WT", "KO"], *ROWS, [], ["Unpaired t test"], ["P value", 0.74], ["df", 10]],
    "t-test under labels": [["id", "WT", "KO"], *label_rows(ROWS), ["p-value", 0.74]],
    "Excel's t-test": [
        [None, "WT", "KO"],
        *[[None, *row] for row in ROWS],
        [],
        ["t-Test: Two-Sample Assuming Equal Variances"],
        [None, "Variable 1", "Variable 2"],
        ["Mean", *MEAN],
        ["Observations", 6, 6],
    ],
    "stacked, same names": [["Fig 1a"], ["WT", "KO"], *ROWS, [], ["Fig 1b"], ["WT", "KO"], *OTHER],
    "stacked, no gap": [["WT", "KO"], *ROWS, MEAN, ["WT", "KO"], *OTHER],
    "stacked, other names": [["WT", "KO"], *ROWS, [], ["Veh", "Drug", "Both"], [1.5, 2.5, 3.5]],
    "stacked, second": [["Veh", "Drug"], *OTHER, [], ["Fig 1b"], ["WT", "KO"], *ROWS],
    "stacked, numbers for names": [["WT", "KO"], *ROWS, [], ["Dose (mg)"], [0, 10], *OTHER],
    "far down": [["a", "b"], *OTHER * 50, [], ["WT", "KO"], *ROWS],
    "diagonal": [["WT", "KO"], *ROWS, *[[None] * 3 + row for row in [["WT", "KO"], *OTHER]]],
    "side by side": [
        ["Fig 1a", None, None, "Fig 1b"],
        ["WT", "KO", None, "WT", "KO"],
        *[[*row, None, *OTHER[i % 3]] for i, row in enumerate(ROWS)],
    ],
    "side by side, no gap": [["WT", "KO"] * 2, *[row + OTHER[0] for row in ROWS]],
    "beside a longer panel": [
        ["WT", "KO", None, "x"],
        *[[*row, None, 3.7 * i % 5] for i, row in enumerate([*ROWS, MEAN, SEM, *[[None] * 2] * 4])],
    ],
    "mean ± sd": [["WT", "KO"], *ROWS, ["1.01 ± 0.21", "1.05 ± 0.24"]],
    "a lone p-value": [["WT", "KO"], *ROWS, [], [None, 0.7412]],
    "t-test against": [[None, "WT", "KO"], *label_rows(ROWS), ["t-test vs WT", None, 0.74]],
    "cv": [[None, "WT", "KO"], *label_rows(ROWS), ["CV", SD[0] / MEAN[0], SD[1] / MEAN[1]]],
    "blocks of one table": [
        ["g", "WT", "KO"],
        *label_rows(ROWS[:3]),
        [],
        *label_rows(ROWS[3:], "a b c"),
    ],
    "units": [["WT", "KO"], ["pg/ml", "pg/ml"], *ROWS],
    "transposed": [["WT", *WT], ["KO", *KO]],
    "transposed, with summaries": [
        ["Serum IL-6"],
        [None, *"abcdef", "Mean", "SD"],
        ["WT", *WT, MEAN[0], SD[0]],
        ["KO", *KO, MEAN[1], SD[1]],
    ],
    "transposed, stacked": [["WT", *WT], ["KO", *KO], [], ["WT", 1.5, 2, 4], ["KO", 3.5, 1, 7]],
    "names over replicates": [["day", "WT", None, None, "KO", None, None], *WIDE],
    "repeated names": [["day", *["WT"] * 3, *["KO"] * 3], *WIDE],
    "numbered replicates": [
        ["day", "WT", None, None, "KO", None, None],
        [None, *[1, 2, 3] * 2],
        *WIDE,
    ],
}
MERGED = {
    "merged": ([], WIDE, "B1:D1 E1:G1"),
    "named replicates": ([[None, *["r1", "r2", "r3"] * 2]], WIDE, "B1:D1 E1:G1"),
    "numbered replicates": ([[None, *[1, 2, 3] * 2]], WIDE, "B1:D1 E1:G1"),
    "animals' numbers": ([[None, *range(101, 107)]], WIDE, "B1:D1 E1:G1"),
    "the group's mean": ([], [*WIDE, [None, MEAN[0], None, None, MEAN[1]]], "B1:D1 E1:G1"),
    "mean column": (
        [[None, *["r1", "r2", "r3", "mean"] * 2]],
        [[r[0], *r[1:4], st.mean(r[1:4]), *r[4:], st.mean(r[4:])] for r in WIDE],
        "B1:E1 F1:I1",
    ),
    "unlabelled mean column": (
        [],
        [[r[0], *r[1:4], st.mean(r[1:4]), *r[4:], st.mean(r[4:])] for r in WIDE],
        "B1:E1 F1:I1",
    ),
}


def format_csv(rows):
    width = max(map(len, rows))
    csv.writer(text := io.StringIO()).writerows(row + [None] * (width - len(row)) for row in rows)
    return text.getvalue()


def read_with_hint(read_content, content, *names):
    """Return the sorted values of each group, after applying at most the first hint."""
    try:
        table = read_content(content, *names)
        groups = list(map(table.read_group, names))
    except ReadError as error:
        hints = [part for part in error.args if isinstance(part, Hint)]
        hint = next((hint for hint in hints if None not in hint.options.values()), None)
        assert hint, str(error)
        names = hint.columns or names
        groups = list(map(read_content(content, *names, **hint.options).read_group, names))
    return {group.name: sorted(group.dropna()) for group in groups}


def sort_groups(groups):
    return {name: sorted(values) for name, values in groups.items()}


@pytest.mark.parametrize("kind", ["xlsx", "csv"])
@pytest.mark.parametrize("case", SHEETS)
def test_layout_is_read_with_at_most_one_hint(read_content, create_xlsx, case, kind):
    content = create_xlsx(Data=SHEETS[case]) if kind == "xlsx" else format_csv(SHEETS[case])
    assert read_with_hint(read_content, content, "WT", "KO") == sort_groups(BOTH)
    assert read_with_hint(read_content, content, "KO") == sort_groups({"KO": KO})


@pytest.mark.parametrize("case", MERGED)
def test_merged_names_are_read_with_at_most_one_hint(read_content, create_xlsx, case):
    under, rows, areas = MERGED[case]
    gap = [None] * ((len(rows[0]) - 3) // 2)
    content = create_xlsx(
        lambda sheet: [sheet.merge_cells(area) for area in areas.split()],
        Data=[["day", "WT", *gap, "KO"], *under, *rows],
    )
    assert read_with_hint(read_content, content, "WT", "KO") == sort_groups(BOTH)


def test_hint_excludes_means_of_unequal_groups(read_content, create_xlsx):
    short = [*WT[:4], st.mean(WT[:4]), st.stdev(WT[:4]), None, None]
    rows = [["WT", "KO"], *zip(short, [*KO, MEAN[1], SD[1]], strict=True)]
    assert read_with_hint(read_content, create_xlsx(Data=rows), "WT", "KO") == sort_groups(
        {"WT": WT[:4], "KO": KO}
    )


def test_hint_selects_stacked_groups(read_content):
    text = format_csv([[cell] for cell in ["WT", *WT, MEAN[0], None, "KO", *KO]])
    assert read_with_hint(read_content, text, "WT", "KO") == sort_groups(
        {"WT (A2:A7)": WT, "KO (A11:A16)": KO}
    )


def test_summary_detection_finds_mean_and_sem_of_four_rows(read_content):
    text = "WT,KO\n0.82,0.85\n1.12,0.87\n1.09,0.94\n0.97,0.98\n1,0.91\n0.0682,0.0303\n"
    for content in text, text.removesuffix("0.0682,0.0303\n"):
        with pytest.raises(InputError, match=r'row 6 .*"A1:B5" .* all_rows=True'):
            read_content(content, "WT", "KO").read_numbers("WT")
    assert len(read_content(text, all_rows=True).read_numbers("WT")) == 6


def test_hints_identify_tables_by_title(read_content):
    with pytest.raises(
        InputError, match=r"'Fig 1a', cell_range=.A2:B8.* 'Fig 1b', cell_range=.A11:B14"
    ):
        read_content(format_csv(SHEETS["stacked, same names"]), "WT", "KO")


def test_unnamed_adjacent_columns_give_two_hints(read_content):
    text = format_csv(SHEETS["names over replicates"])
    with pytest.raises(InputError, match=r'"B:D", "E:G".*"A1:B3,E1:E3" .* omits C2:D3, F2:G3'):
        read_content(text, "WT", "KO").read_group("WT")
    assert read_content(text, "WT", cell_range="A1:B3,E1:E3").read_group("WT").tolist() == WT[:2]


def test_cell_range_preserves_row_numbers(read_content):
    table = read_content("x,y\n9,9\n\n,g,y\n,a,1.5\n,b,2\nend,,\n", "y", "g", cell_range="$b$4:c6")
    assert table.columns == ["g", "y"]
    assert table.read_numbers("y").to_dict() == {5: 1.5, 6: 2}


def test_hint_excludes_p_value_below_unequal_groups(read_content):
    rows = [["WT", "KO"], *zip([*WT[:4], None, None], KO, strict=True), [], [None, 0.74]]
    text = format_csv([list(row) for row in rows])
    assert read_with_hint(read_content, text, "WT", "KO") == sort_groups({"WT": WT[:4], "KO": KO})


def test_read_labels_fills_down_block_labels(read_content):
    table = read_content("g,dose,note,y\na,0,ill,1.5\n,,,4\n,,,2\nb,5,,7\n,,ill,3.5\n,,,9\n", "y")
    assert "".join(table.read_column("g")) == "aaabbb"
    assert "".join(table.read_levels("dose")) == "000555"
    assert table.read_column("note").count() == 2


def merge_areas(*areas):
    return lambda sheet: [sheet.merge_cells(area) for area in areas]


def read_values(read_content, content, *names):
    return list(read_with_hint(read_content, content, *names).values())


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("table_count", [1, 2])
def test_trailing_values_with_more_digits_are_observations(read_content, count, table_count):
    values = [*WT, *KO, *[1.3101234, 0.7766721, 1.0296913][:count]]
    rows = [["WT", None] * table_count, *([value, None] * table_count for value in values)]
    assert read_values(read_content, format_csv(rows), "WT") == [sorted(values)]


def test_trailing_p_value_with_more_digits_raises(read_content):
    with pytest.raises(InputError, match=r"row 8 has far more digits.* omits A8 \(0.0312347\)"):
        read_content(format_csv([[cell] for cell in ["WT", *WT, 0.0312347]])).read_numbers("WT")


def create_replicate_table(name, labels, values):
    rows = [values[:3], values[3:]]
    summaries = [[st.mean(row), st.stdev(row), st.stdev(row) / 3**0.5] for row in rows]
    body = [[f"gene {i}", *rows[i], *summaries[i]] for i in (0, 1)]
    return [[None, name], [None, *labels, "mean", "SD", "Std. Error of Mean"], *body, []]


@pytest.mark.parametrize("title", [[], [["Figure 9"]]])
@pytest.mark.parametrize("last_column", ["", "D", "G"])
@pytest.mark.parametrize("labels", [[1, 2, 3], ["1#", "2#", "3#"], [204, 211, 230], [*"abc"]])
def test_hint_reads_stacked_replicate_tables(read_content, create_xlsx, labels, last_column, title):
    rows = [*title, *create_replicate_table("WT", labels, WT)]
    rows += create_replicate_table("KO", labels, KO)
    headers = [len(title) + 1, len(title) + 6] if last_column else []
    content = create_xlsx(merge_areas(*(f"B{i}:{last_column}{i}" for i in headers)), Data=rows)
    assert read_values(read_content, content, "WT", "KO") == [sorted(WT), sorted(KO)]
    assert read_values(read_content, content, "WT") == [sorted(WT)]
    assert read_values(read_content, content, "KO") == [sorted(KO)]


def test_hint_skips_animal_labels_beside_times(read_content, create_xlsx):
    rows = [["min", "WT", None, None, "KO"], [None, *["1#", "2#", "3#"] * 2]]
    rows += [WIDE[0], ["0.2 (injection)"], [0.5, *WIDE[1][1:]]]
    content = create_xlsx(merge_areas("B1:D1", "E1:G1"), Data=rows)
    assert read_with_hint(read_content, content, "WT", "KO") == sort_groups(BOTH)


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_hint_selects_only_table_with_all_names(read_content, index, order):
    tables = [[["WT", "other"], *OTHER * 2]] * 2
    tables.insert(index, [row[::order] for row in [["WT", "KO"], *ROWS]])
    rows = [[*a, None, *b, None, *c] for a, b, c in zip(*tables, strict=True)]
    assert read_with_hint(read_content, format_csv(rows), "WT", "KO") == sort_groups(BOTH)


def test_merged_group_drops_padding_and_keeps_one_missing_value(read_content, create_xlsx):
    rows = [["WT"], [1.5, 2.75, "NA", "NA"], [4.25, None, None, None, None, 7]]
    group = read_content(create_xlsx(merge_areas("A1:H1"), Data=rows), "WT").read_group("WT")
    assert group.dropna().tolist() == [1.5, 4.25, 2.75, 7]
    assert group.index[group.isna()].tolist() == [2]


def test_hint_names_values_omitted_from_each_table(read_content):
    text = format_csv([["WT", "KO"], *ROWS, [6.05, 6.32], [], ["WT", "KO"], *OTHER])
    expected = r'"A1:B7" reads 6 \+ 6 values and omits A8:B8 \(6.05, 6.32\)\. .* 3 \+ 3 values\.'
    with pytest.raises(InputError, match=expected):
        read_content(text, "WT", "KO")


def test_hint_never_restores_excluded_cells(read_content):
    text = format_csv([["WT", "KO"], *ROWS[:3], [99, 99], *ROWS[3:], MEAN])
    with pytest.raises(InputError, match=r'"A1:B4,A6:B8" reads 6 values and omits A9 \('):
        read_content(text, "WT", cell_range="A1:B4,A6:B9").read_numbers("WT")


def test_failing_hint_is_replaced_by_its_error(read_content):
    with pytest.raises(ReadError, match=r"starts row 1\..* also fails.* '4x' is not") as error:
        read_content("WT,1.5,2,4x,7\nKO,3,1,8,2\n", "WT")
    assert not any(isinstance(part, Hint) for part in error.value.args)


def test_hint_has_no_groups_if_they_are_not_allowed(read_content):
    table = read_content(format_csv(SHEETS["names over replicates"]), "WT", allow_groups=False)
    with pytest.raises(ReadError) as error:
        table.read_column("WT")
    hints = [part for part in error.value.args if isinstance(part, Hint)]
    assert hints == [Hint({"cell_range": "A1:B3,E1:G3"})]
