import numpy as np
import pytest

from qqcover.checks.posterior import fit_posterior
from qqcover.inference.posterior import Priors


def test_posterior_plot_shows_priors_and_normalized_densities(tmp_path):
    x, z, y = np.random.default_rng(0).normal(size=(3, 400))
    names = ["Intercept", r"$\cost$", "df"]
    priors = Priors(df_rate=0.25)
    posterior = fit_posterior(np.array([np.ones(400), x, z]), y, np.ones(400), names, priors)
    axes = posterior.plot().axes
    labels = ["Intercept (flat prior)", r"\$\cost\$", "df", "precision", "df"]
    assert [ax.get_xlabel() for ax in axes] == labels
    for ax in axes:
        density, edges, _ = ax.patches[0].get_data()
        assert density @ np.diff(edges) == pytest.approx(1, abs=0.004)
    df, prior = axes[-1].lines[0].get_data()
    np.testing.assert_allclose(prior, 0.25 * np.exp(-0.25 * (df - 2)))
    posterior.save(tmp_path / "posterior.pdf")
    assert (tmp_path / "posterior.pdf").read_bytes().startswith(b"%PDF")
