import numpy as np
import pytest
from scipy import stats

from qqcover.errors import InputError
from qqcover.io.summaries import SummaryEvidence, find_summaries


def find_in_table(table):
    values, *others = table.T
    return find_summaries(SummaryEvidence(values, lambda: others))


def test_find_summaries_false_positive_rate():
    rng, tables = np.random.default_rng(3), 600
    rejection_count = 0
    for i in range(tables):
        shape = rng.integers(4, 15), rng.integers(1, 4)
        table = rng.poisson(1 + i % 7, shape) if i % 2 else rng.normal(9, 1, shape).round(i % 3)
        rejection_count += bool(find_in_table(table * 1.0))
    assert rejection_count <= stats.binom(tables, 1e-3).ppf(0.999)


@pytest.mark.parametrize("statistic", [np.mean, np.sum])
@pytest.mark.parametrize("n", [4, 9, 30, 5000])
def test_find_summaries_detects_mean_or_total(n, statistic):
    table = np.random.default_rng(n).lognormal(3, 0.5, (n, 3)).round(1)
    assert find_in_table(np.vstack([table, statistic(table, axis=0).round(2)])) == [n]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n150,1\n200,1\n150,2\n200,2\n175,1.5\n",  # a factorial design and its centre point
        "x,y\n1,10\n2,20\n3,30\n4,40\n10,100\n",
        "x,y\n0,1\n1,0\n1,1\n0,0\n2,2\n",
        "g,y\nlow,1\nlow,3\naverage,2\nhigh,5\naverage,4\nlow,2\n",
    ],
)
def test_find_summaries_accepts_coincident_round_numbers(read_content, text):
    assert len(read_content(text, "y").read_numbers("y")) == text.count("\n") - 1


def test_find_summaries_detects_total_with_unknown_label(read_content):
    with pytest.raises(InputError, match=r"row 6 holds the mean, total .*A1:C5. reads"):
        read_content(
            "site,a,b\nnorth,3,12\ns,7,9\ne,4,15\nw,6,8\nInsgesamt,20,44\n", "a"
        ).read_numbers("a")


@pytest.mark.parametrize(
    "text",
    [
        "y\n165.92\n152.28\n125\n147.73\n",  # integers times 2.273
        "y\n0.5\n0.10526315789\n0.05555555556\n0.27272727273\n0.61538461538\n0.3\n",  # fractions
        "y\n14\n12\n17\n11\n19\n13\n15.333333\n",  # means of triplicates
        "y\n812\n95.1\n43.7\n12.9\n5.23\n3.18\n0.000417\n",
    ],
)
def test_find_computed_rows_accepts_ordinary_digits(read_content, text):
    assert read_content(text).read_numbers("y").tolist() == [
        float(cell) for cell in text.split()[1:]
    ]


@pytest.mark.parametrize("ids", ["1 2 3 4 5 6", "a b c d e f"])
def test_find_summaries_detects_mean_of_counts_without_id(read_content, ids):
    rows = "".join(f"{i},{count}\n" for i, count in zip(ids.split(), "253044", strict=True))
    with pytest.raises(InputError, match=r"row 8 holds the mean.*A1:B7. reads"):
        read_content(f"plate,y\n{rows},3\n", "y").read_numbers("y")
    assert len(read_content(f"plate,y\n{rows},1\n", "y").read_numbers("y")) == 7


def test_hint_offers_both_readings_of_second_summary(read_content):
    # Once the total is excluded, site n has 3, which is also the count of the other sites.
    with pytest.raises(InputError, match=r'omits B2, B6 .*"A1:C5", all_rows=True reads 4 values'):
        read_content("site,a,b\nn,3,12\ns,7,9\ne,4,15\nw,6,8\nAlle,20,44\n", "a").read_numbers("a")


def test_find_summaries_accepts_zeros_after_gaps(read_content):
    blocks = ["0,0\n" * 6, "0,75.2\n4.7,0\n0,32.5\n", "0,0\n" * 5, "6.3,0\n0,0\n", "0,0\n" * 4]
    table = read_content("x,y\n" + ",\n".join(blocks), "x", "y")
    assert [table.read_numbers(name).count() for name in "xy"] == [20, 20]
