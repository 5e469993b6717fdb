import contextlib
import random

import pandas as pd
import pytest

import qqcover
from qqcover.study.run import read_plan

GOOD = """\
n: [10]
replicates: 500
distributions:
  normal: {family: normal}
"""
LAWS = """\
from os import system

def raises(rng, size):
    return 1 / 0

def flat(rng, size):
    return rng.normal(size=size[0])

def words(rng, size):
    return "data"

def contaminated(rng, size, share):
    return rng.normal(size=size) * (1 + 2 * (rng.random(size) < share))

def unseeded(rng, size):
    return type(rng)(type(rng.bit_generator)()).normal(size=size)

def crossed(null, level):
    return null.axis.quantiles + 1, null.axis.quantiles
"""
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)


@pytest.fixture
def launch(tmp_path):
    def launch(text, out="out"):
        (tmp_path / "laws.py").write_text(LAWS)
        (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return qqcover.run(tmp_path / "study.yaml", out=tmp_path / out, jobs=1)

    return launch


@pytest.mark.parametrize(
    ("added", "line", "cause"),
    [
        ("replicate: 5", 5, "Did you mean 'replicates'"),
        ("n: 20", 5, "duplicate key 'n'"),
        ("N: 20", 1, "duplicate key 'n'"),
        ("  normal: {family: t, df: 3}", 5, "duplicate key 'normal'"),
        ("seed: true", 5, "whole number"),
        ("level: 95", 5, "at most 0.99999"),
        ("name: ../elsewhere", 5, "cannot name a directory"),
        ("bands:\n  b: {method: bootstrp}", 6, "Did you mean 'bootstrap'"),
        ("bands:\n  b:\n    method: se\n    line: quartil", 8, "Did you mean 'quartile'"),
        ("bands:\n  b: {method: se, draws: 10}", 6, "takes no draws"),
        ("bands:\n  b: {method: calibrated, draws: 10}", 6, "too few"),
        ("bands:\n  b: {method: envelope, draws: 1e12}", 6, "to 1,000,000"),
        ("bands:\n  b: {method: se, line: known}", 6, "loc and scale"),
        ("bands:\n  b: {method: 'laws.py:crossed'}", 6, "lower limit above"),
        ("bands: {b: bootstrap}\nreference: cauchy", 5, "none that is finite"),
        ("bands: {b: shapiro_wilk}\nreference: expon", 5, "normal reference only"),
        ("reference: poisson", 5, "discrete"),
        ("  d: {family: weibul_min, c: 2}", 5, "Did you mean 'weibull_min'"),
        ("  d: {family: t}", 5, "needs the parameter df"),
        ("  d: {family: t, dff: 3}", 5, "Did you mean 'df'"),
        ("  d:\n    family: t\n    df: [3, -1]", 7, "df must be positive"),
        ("  d: {family: t, df: .nan}", 5, "finite number"),
        ("  d: {family: t, df: []}", 5, "finite number"),
        ("  d: {family: beta, a: -1, b: 2}", 5, "not defined for a = -1"),
        ("  d: {family: mixture, components: [{family: normal, weight: 0.4}]}", 5, "add up to 0.4"),
        ("  d: {response: poisson}", 5, "needs `models`"),
        ("  d: {family: 'laws.py:raises'}", 5, "laws.py, line 4: raises raised ZeroDivisionError"),
        ("  d: {family: 'laws.py:flat'}", 5, "returned the shape"),
        ("  d: {family: 'laws.py:words'}", 5, "real numbers"),
        ("  d: {family: 'laws.py:contaminated'}", 5, "needs the parameter share"),
        ("  d: {family: 'laws.py:system'}", 5, "unknown function"),
        ("  d: {family: 'os:system'}", 5, "file.py:function"),
        ("  d: {family: 'absent.py:f'}", 5, "no file"),
        ("  d: !!python/name:os.system ''", 5, "not valid YAML"),
        ("  d: {family: normal", 6, "not valid YAML"),
        ("  d: {family: 'laws.py:unseeded'}", 5, "other values each time"),
        ("  d: {family: poisson, mu: 1e19}", 5, "SciPy cannot draw"),
        ("design: {groups: 7}\nbands: {b: se}", 6, "leverage 1"),
        ("design: {groups: 9}", 1, "need an n of 11"),
        ("coefficients: {slope: 1}", 5, "unknown term"),
        ("models: {m: orthogonal}", 5, "one covariate"),
        ("loop: &a [*a]", 5, "alias holds itself"),
        (BOMB, 5, "aliases expanded"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_config_names_file_line_and_cause(launch, tmp_path, added, line, cause):
    with pytest.raises(qqcover.InputError, match=rf"study\.yaml, line {line}\b") as raised:
        launch(GOOD + added + "\n")
    assert cause in str(raised.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD.replace("[10]", "2"), "from 3 to"),
        (GOOD.replace("[10]", "1e9"), "to 100,000"),
        (GOOD.replace("[10]", "10, 20"), r"\[10, 20\]"),
        (GOOD.replace("500", "1e18"), "from 1 to"),
        (GOOD.replace("n: [10]\n", ""), "missing"),
        ("", "key: value"),
        ("n: " + "[" * 5000, "nested"),
        (GOOD.encode() + b"# \x01\n", "line 5.*UTF-8"),
        (GOOD + "\tother: expon\n", "line 5: tabs and spaces"),
        ("{\\rtf1\\ansi " + GOOD, "not plain text"),
    ],
    ids=range(10),
)
def test_oversized_config_is_rejected(launch, text, cause):
    with pytest.raises(qqcover.InputError, match=cause):
        launch(text)


@pytest.mark.parametrize(
    "text",
    [
        GOOD.replace("500", "5e2"),
        GOOD.replace("500", "5_00"),
        GOOD.replace("[10]", "10"),
        GOOD.replace("family: normal", "Family: NORMAL").replace("n: ", "N: "),
        GOOD.replace("{family: normal}", "{<<: {family: normal}}"),
        "\ufeff" + GOOD.replace("\n", "\r\n"),
        GOOD.encode("utf-16"),
        GOOD.encode("utf-16-le"),
        ("# \u201ccaf\xe9\u201d, 5 \xb5M\n" + GOOD).encode("cp1252"),
        GOOD.replace("  ", "\t").replace(": ", ":\t"),
        GOOD.replace(" ", "\xa0").replace("\n", "\r"),
        GOOD.replace("normal:", "\u201cnormal\u201d:").replace("normal}", "\u2018normal\u2019}"),
    ],
    ids=range(12),
)
def test_config_accepts_common_spellings(launch, text):
    pd.testing.assert_frame_equal(launch(text, "a").rates, launch(GOOD, "b").rates)


def test_null_can_be_a_label(launch):
    assert set(launch(GOOD.replace("normal:", "null:")).rates.distribution) == {"null"}


def test_user_distribution_matches_equivalent_mixture(launch):
    added = """\
  own: {family: "laws.py:contaminated", share: 0.1}
  mixed: {family: mixture, components: [normal, {family: normal, scale: 3, weight: 0.1}]}
"""
    rates = (
        launch(GOOD.replace("500", "2e4") + added)
        .rates.set_index(["distribution", "band", "p"])
        .sort_index()
    )
    own, mixed = rates.loc["own"], rates.loc["mixed"]
    assert ((own.rate - mixed.rate).abs() < 4 * (own.mcse**2 + mixed.mcse**2) ** 0.5).all()


def test_corrupt_config_parses_or_raises_input_error(reference, tmp_path):
    rng, read = random.Random(0), 0
    texts = [path.read_text() for path in sorted((reference.parents[1] / "configs").glob("*.yaml"))]
    pieces = [*"[]{}:,-&*!|>'\"#\n\t ~", "1e400", "null", "true", "-1", "[]", "{}", "é", "\0"]
    for _ in range(400):
        text = rng.choice(texts)
        at = rng.randrange(len(text))
        (tmp_path / "s.yaml").write_text(
            text[:at] + rng.choice(pieces) + text[at + rng.randrange(8) :], "utf-8"
        )
        with contextlib.suppress(qqcover.InputError):
            read += bool(read_plan(tmp_path / "s.yaml", None, None)[0].cells)
    assert 0 < read < 400
