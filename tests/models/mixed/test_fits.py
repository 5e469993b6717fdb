"""Mixed-model fits compared with dense-matrix implementations of their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from qqcover.dataset import Dataset, Design, RandomTerm
from qqcover.models import glm
from qqcover.models.glm.families.beta import beta
from qqcover.models.glm.families.zero_inflated import zero_inflated_negative_binomial
from qqcover.models.least_squares import least_squares
from qqcover.models.links import probit
from qqcover.models.mixed import add_random_effects
from qqcover.models.mixed.cholesky import MIN_LAPACK_COLUMNS
from qqcover.models.mixed.marginal import MarginalLikelihood, MarginalParameters
from qqcover.report.notes import format_note

linear_model = add_random_effects(least_squares)


def create_term(name, groups, **slopes):
    labels, codes = np.unique(groups, return_inverse=True)
    values = np.array([np.ones(len(codes)), *slopes.values()])[None]
    return RandomTerm(name, codes, tuple(map(str, labels)), ("Intercept", *slopes), values)


def create_example(structure, seed, n=90):
    rng = np.random.default_rng(seed)
    n = 300 if structure == "widely crossed" else n
    x = rng.normal(size=n)
    g = rng.binomial(14, 0.4, n)
    h = rng.integers(4, size=n)
    many_level_codes = rng.integers(MIN_LAPACK_COLUMNS + 10, size=(2, n))
    random = {
        "intercept": (create_term("g", g),),
        "slope": (create_term("g", g, x=x),),
        "nested": (create_term("g", g, x=x), create_term("g:h", 4 * g + h)),
        "crossed": (create_term("h", h, x=x), create_term("g", g)),
        "widely crossed": (
            create_term("a", many_level_codes[0]),
            create_term("b", many_level_codes[1]),
            create_term("h", h),
        ),
    }[structure]
    weights = rng.uniform(0.5, 2, n)
    offset = rng.normal(size=n)
    design = Design(np.array([[np.ones(n), x]]), offset, weights, np.ones(n), random_terms=random)
    y = offset + x + rng.normal(size=n) / np.sqrt(weights)
    for random_term in random:
        for values in random_term.values[0]:
            y += (
                values
                * rng.normal(0, rng.choice([0, 0.5, 2]), len(random_term.labels))[random_term.codes]
            )
    return design, y


def compute_effect_covariance(random_term, parameters):
    sd = np.array([parameters[f"sd({name} | {random_term.name})"][0] for name in random_term.names])
    correlation = parameters.get(f"cor(Intercept, x | {random_term.name})", [0])[0]
    return np.outer(sd, sd) * np.where(np.eye(len(sd)), 1, correlation)


def compute_marginal_covariance(design, scale, covariances):
    variance = np.diag(scale**2 / design.weights)
    for random_term, covariance in zip(design.random_terms, covariances, strict=True):
        z = random_term.values[0]
        variance += (random_term.codes[:, None] == random_term.codes) * (z.T @ covariance @ z)
    return variance


def compute_restricted_likelihood(design, y, variance):
    """Return the restricted log-likelihood of `y`, and the matrix P of its quadratic form."""
    x = design.terms[0].T
    y = y - design.offset
    inverse = np.linalg.inv(variance)
    information = x.T @ inverse @ x
    p = inverse - inverse @ x @ np.linalg.solve(information, x.T @ inverse)
    determinants = np.linalg.slogdet(variance)[1] + np.linalg.slogdet(information)[1]
    return -(determinants + y @ p @ y + (design.n - design.k) * np.log(2 * np.pi)) / 2, p


STRUCTURES = ["intercept", "slope", "nested", "crossed", "widely crossed"]


@given(st.sampled_from(STRUCTURES), st.integers(0, 10**6))
def test_linear_fit_matches_dense_formulas_and_is_local_maximum(structure, seed):
    design, y = create_example(structure, seed)
    fit = linear_model.fit(Dataset(design, y[None]))
    scale = fit.parameters["scale"][0]
    covariances = [
        compute_effect_covariance(random_term, fit.parameters)
        for random_term in design.random_terms
    ]
    variance = compute_marginal_covariance(design, scale, covariances)
    max_log_likelihood, p = compute_restricted_likelihood(design, y, variance)
    assert linear_model.log_likelihood(Dataset(design, y[None]), fit)[0] == pytest.approx(
        max_log_likelihood, abs=1e-4
    )

    x = design.terms[0].T
    py = p @ (y - design.offset)
    errors = np.sqrt(np.diag(np.linalg.inv(x.T @ np.linalg.solve(variance, x))))
    assert linear_model.compute_standard_errors(Dataset(design, y[None]), fit)[0] == pytest.approx(
        errors, rel=1e-4
    )
    assert x @ fit.coefficients[0] == pytest.approx(y - design.offset - variance @ py, abs=1e-4)
    assert y - fit.mean[0] == pytest.approx(scale**2 * py / design.weights, abs=1e-4)
    residuals = linear_model.compute_residuals("standardized", Dataset(design, y[None]), fit, None)[
        0
    ]
    assert residuals == pytest.approx(py / np.sqrt(np.diag(p)), abs=1e-4)
    for t, (random_term, covariance) in enumerate(
        zip(design.random_terms, covariances, strict=True)
    ):
        membership = random_term.codes == np.arange(len(random_term.labels))[:, None]
        predictor = (covariance @ random_term.values[0])[:, None] * membership
        assert fit.effects[t][0] == pytest.approx(predictor @ py, abs=1e-4)
        if np.diag(covariance).all():
            sd = np.sqrt((predictor @ p * predictor).sum(axis=2))
            assert fit.standardized_effects[t][0] == pytest.approx(predictor @ py / sd, abs=1e-2)

    rng = np.random.default_rng(seed)
    for _ in range(4):
        perturbed = []
        for covariance in covariances:
            values, axes = np.linalg.eigh(covariance)
            root = axes * np.sqrt(values.clip(0)) + rng.normal(0, 0.02, covariance.shape)
            perturbed.append(root @ root.T)
        perturbed_covariance = compute_marginal_covariance(
            design, scale * rng.uniform(0.99, 1.01), perturbed
        )
        assert (
            compute_restricted_likelihood(design, y, perturbed_covariance)[0]
            < max_log_likelihood + 1e-5
        )


def test_standardized_effects_equal_standardized_group_means_at_zero_variance():
    design, y = create_example("intercept", 1)
    membership = (
        design.random_terms[0].codes == np.arange(len(design.random_terms[0].labels))[:, None]
    )
    y = y - design.offset - design.terms[0, 1]
    y = y - 0.97 * membership.T @ (
        membership @ (y * design.weights) / (membership @ design.weights)
    )
    fit = linear_model.fit(Dataset(design, (y + design.offset)[None]))
    assert fit.parameters["sd(Intercept | g)"] == 0
    assert not fit.effects[0].any()
    _, p = compute_restricted_likelihood(
        design, y, np.diag(fit.parameters["scale"] ** 2 / design.weights)
    )
    expected = membership @ p @ y / np.sqrt(np.diag(membership @ p @ membership.T))
    assert fit.standardized_effects[0][0, 0] == pytest.approx(expected, abs=1e-4)
    assert "estimated at 0" in format_note(linear_model.collect_notes(Dataset(design, y), fit)[0])


@pytest.mark.parametrize(("shift", "unit"), [(2000, 1), (1.7e9, 86400), (0, 1e-9), (1e9, 1)])
def test_fit_is_invariant_to_slope_origin_and_unit(shift, unit):
    design, y = create_example("slope", 3)
    columns = design.terms * [[1], [unit]] + [[0], [shift]]
    transformed_design = replace(
        design, terms=columns, random_terms=(design.random_terms[0]._replace(values=columns),)
    )
    fit = linear_model.fit(Dataset(design, y[None]))
    transformed_fit = linear_model.fit(Dataset(transformed_design, y[None]))
    assert transformed_fit.log_likelihood + np.log(unit) == pytest.approx(
        fit.log_likelihood, abs=1e-4
    )
    draws = [
        linear_model.simulate_responses(*pair, np.random.default_rng(0), 3)
        for pair in [(design, fit), (transformed_design, transformed_fit)]
    ]
    assert draws[1] == pytest.approx(draws[0], abs=1e-4)


def test_warm_start_escapes_zero_variance_beside_dominant_term():
    rng = np.random.default_rng(0)
    outer = np.arange(120) // 12
    inner = np.arange(120) // 3
    design = replace(
        Design.from_terms(np.ones((1, 1, 120))),
        random_terms=(create_term("a", outer), create_term("b", inner)),
    )
    means = rng.normal(0, 1000, (10, 4))
    y = (means - means.mean(axis=1, keepdims=True)).ravel()[inner] + rng.normal(size=120)
    start = linear_model.fit(Dataset(design, y[None]))
    assert start.parameters["sd(Intercept | a)"] == 0
    y = y + rng.normal(0, 2000, 10)[outer]
    # In a balanced design, REML equals the ANOVA estimator.
    cells = y.reshape(10, 4, 3).mean(axis=2)
    expected = cells.mean(axis=1).var(ddof=1) - cells.var(axis=1, ddof=1).mean() / 4
    actual = linear_model.fit(Dataset(design, y[None]), start).parameters["sd(Intercept | a)"] ** 2
    assert actual == pytest.approx(expected, rel=1e-3)


def test_simulations_have_fitted_mean_and_covariance():
    design, y = create_example("crossed", 5, n=30)
    fit = linear_model.fit(Dataset(design, y[None]))
    draws = 20_000
    covariances = [
        compute_effect_covariance(random_term, fit.parameters)
        for random_term in design.random_terms
    ]
    root = np.linalg.cholesky(
        compute_marginal_covariance(design, fit.parameters["scale"][0], covariances)
    )
    simulated = linear_model.simulate_responses(design, fit, np.random.default_rng(0), draws)
    whitened = np.linalg.solve(
        root, (simulated - linear_model.predict_linear_predictor(design, fit)).T
    )
    assert np.abs(whitened.mean(axis=1)).max() < 4.5 / np.sqrt(draws)
    assert np.abs(np.cov(whitened) - np.eye(30)).max() < 4.5 * np.sqrt(2 / draws)


COUNT_CASES = {
    "poisson": (glm.poisson, {}, lambda mean, trials: stats.poisson(mean)),
    "binomial": (glm.binomial, {}, lambda mean, trials: stats.binom(trials, mean)),
    "negative binomial": (
        glm.negative_binomial,
        {"theta": 2.0},
        lambda mean, trials, theta: stats.nbinom(theta, theta / (theta + mean)),
    ),
}


def create_count_example(family, sd, level, seed=0):
    rng = np.random.default_rng(seed)
    conditional_model, parameters, _ = COUNT_CASES[family]
    design, _ = create_example("intercept", seed, n=60)
    trials = rng.integers(1, 6, 60) if conditional_model.has_trials else np.ones(60)
    design = replace(design, weights=np.ones(60), trials=trials * 1.0, offset=design.offset / 4)
    eta = level + design.terms[0, 1] / 2 + rng.normal(0, sd, 15)[design.random_terms[0].codes]
    y = conditional_model.draw_responses(rng, design, (eta + design.offset)[None], **parameters)
    return add_random_effects(conditional_model), design, y


@pytest.mark.parametrize("family", COUNT_CASES)
def test_count_fit_maximizes_laplace_approximation(family):
    model, design, y = create_count_example(family, 1.0, 0.5)
    codes = design.random_terms[0].codes

    def compute_laplace_likelihood(intercept, slope, *parameters):
        *theta, sd = parameters
        eta = design.offset + intercept + slope * design.terms[0, 1]

        def compute_joint_log_density(b):
            distribution = COUNT_CASES[family][2](
                model.link.inverse(eta + b[codes]), design.trials, *theta
            )
            return np.bincount(codes, distribution.logpmf(y[0])) + stats.norm.logpdf(b, 0, sd)

        start = np.zeros(codes.max() + 1)
        b = optimize.newton(
            lambda b: compute_joint_log_density(b + 1e-4) - compute_joint_log_density(b - 1e-4),
            start + fit.effects[0][0, 0],
        )
        curvature = (
            2 * compute_joint_log_density(b)
            - compute_joint_log_density(b + 1e-3)
            - compute_joint_log_density(b - 1e-3)
        ) / 1e-6
        return (compute_joint_log_density(b) + np.log(2 * np.pi / curvature) / 2).sum()

    fit = model.fit(Dataset(design, y))
    optimum = np.concatenate([fit.coefficients[0], *fit.parameters.values()])
    max_log_likelihood = compute_laplace_likelihood(*optimum)
    assert model.log_likelihood(Dataset(design, y), fit)[0] == pytest.approx(
        max_log_likelihood, abs=1e-5
    )
    for step in np.eye(len(optimum)) * 0.02:
        assert (
            max(
                compute_laplace_likelihood(*(optimum + step)),
                compute_laplace_likelihood(*(optimum - step)),
            )
            < max_log_likelihood
        )


@pytest.mark.parametrize("family", COUNT_CASES)
@pytest.mark.parametrize(("sd", "level"), [(0, -1), (0.3, 1), (3, 0), (1, 5)])
def test_count_refits_converge_and_match_cold_start_fits(family, sd, level):
    model, design, y = create_count_example(
        family, sd, min(level, 2) if family == "binomial" else level
    )
    fit = model.fit(Dataset(design, y))
    simulated = model.simulate_responses(design, fit, np.random.default_rng(1), 60)
    warm = model.fit(Dataset(design, simulated), fit)
    cold = model.fit(Dataset(design, simulated))
    assert np.isfinite(warm.standardized_effects[0]).all()
    assert warm.log_likelihood == pytest.approx(cold.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_batch_with_one_design_per_dataset_matches_single_fits(family):
    if family == "normal":
        model = linear_model
        (design, y) = create_example("nested", 2)
    else:
        model, design, (y,) = create_count_example(family, 1, 0)
    rng = np.random.default_rng(0)
    columns = design.terms + [[0], [1]] * rng.normal(size=(3, 1, design.n))
    first, *others = design.random_terms
    if family == "normal":
        first = first._replace(values=columns)
    design = replace(design, terms=columns, random_terms=(first, *others))
    responses = np.array([y, y[::-1], np.full(design.n, np.nan)])
    batch_fit = model.fit(Dataset(design, responses))
    for j in range(2):
        single_fit = model.fit(Dataset(design.select_dataset(j), responses[[j]]))
        assert batch_fit.select_datasets([j]).log_likelihood == pytest.approx(
            single_fit.log_likelihood, abs=1e-8
        )
        assert batch_fit.mean[j] == pytest.approx(single_fit.mean[0], abs=1e-6)
    assert np.isnan(batch_fit.mean[2]).all()
    assert np.isnan(batch_fit.coefficients[2]).all()


GENERALIZED_CASES = {
    "probit": (glm.binomial.with_link(probit), {}),
    "gamma": (glm.gamma, {"shape": 3.0}),
    "beta": (beta, {"precision": 8.0}),
    "zero-inflated": (zero_inflated_negative_binomial, {"theta": 3.0, "zero_inflation": 0.2}),
}


def create_generalized_example(family, structure, seed):
    conditional_model, parameters = GENERALIZED_CASES[family]
    design, latent = create_example(structure, seed)
    design = replace(design, offset=design.offset / 4)
    if family != "gamma":
        design = replace(design, weights=np.ones(design.n))
    eta = latent[None] / (2 * latent.std())
    y = conditional_model.draw_responses(np.random.default_rng(seed), design, eta, **parameters)
    return add_random_effects(conditional_model), design, y


@settings(max_examples=25)
@given(st.sampled_from(list(GENERALIZED_CASES)), st.sampled_from(STRUCTURES), st.integers(0, 10**6))
def test_laplace_gradient_matches_finite_differences(family, structure, seed):
    model, design, y = create_generalized_example(family, structure, seed)
    rng = np.random.default_rng(seed)
    start = MarginalParameters(
        rng.normal(size=(1, design.k)),
        [rng.normal(0, 0.5, (1, len(x.names), len(x.names))) for x in design.random_terms],
        GENERALIZED_CASES[family][1],
    )
    marginal = MarginalLikelihood(model.conditional, design, y.repeat(3, axis=0), start)
    direction = rng.normal(size=marginal.start.shape[1])
    estimates = marginal.start + 1e-5 * np.outer([-1, 0, 1], direction)
    laplace = marginal.approximate_likelihood(np.arange(3), estimates, 1e-16)
    lower, _, upper = laplace.derivatives.value + laplace.correction
    gradient = marginal.compute_gradient(np.arange(3), estimates, laplace)[1]
    error = gradient @ direction - (upper - lower) / 2e-5
    assert abs(error) < 1e-4 * np.linalg.norm(gradient)


@pytest.mark.parametrize("family", GENERALIZED_CASES)
def test_generalized_simulations_recover_parameters_from_warm_and_cold_starts(family):
    model, design, y = create_generalized_example(family, "nested", 4)
    fit = model.fit(Dataset(design, y))
    simulated = Dataset(design, model.simulate_responses(design, fit, np.random.default_rng(1), 25))
    warm = model.fit(simulated, fit)
    assert np.isfinite(np.concatenate(warm.standardized_effects, axis=None)).all()
    assert warm.log_likelihood == pytest.approx(model.fit(simulated).log_likelihood, abs=1e-2)
    errors = warm.coefficients.std(axis=0, ddof=1) / 5
    assert (np.abs(warm.coefficients.mean(axis=0) - fit.coefficients[0]) < 4 * errors).all()


def test_generalized_simulations_have_fitted_covariance_on_link_scale():
    design, latent = create_example("crossed", 5, n=40)
    model = add_random_effects(glm.gamma)
    fit = model.fit(Dataset(design, np.exp(latent[None] / 2)))
    fit.parameters["shape"][:] = 1e8
    covariances = [compute_effect_covariance(term, fit.parameters) for term in design.random_terms]
    expected = compute_marginal_covariance(design, 0, covariances)
    draws = 20_000
    simulated = np.log(model.simulate_responses(design, fit, np.random.default_rng(0), draws))
    assert np.abs(np.cov(simulated.T) - expected).max() < 4.5 * np.sqrt(2 / draws) * expected.max()


@pytest.mark.parametrize(("shift", "unit"), [(2000, 1), (1.7e9, 86400), (0, 1e-9)])
def test_generalized_fit_is_invariant_to_slope_origin_and_unit(shift, unit):
    model, design, y = create_generalized_example("gamma", "slope", 3)
    columns = design.terms * [[1], [unit]] + [[0], [shift]]
    transformed_design = replace(
        design, terms=columns, random_terms=(design.random_terms[0]._replace(values=columns),)
    )
    datasets = Dataset(design, y), Dataset(transformed_design, y)
    fits = [model.fit(dataset) for dataset in datasets]
    assert fits[1].log_likelihood == pytest.approx(fits[0].log_likelihood, abs=1e-6)
    errors = [model.compute_standard_errors(*x)[0, 1] for x in zip(datasets, fits, strict=True)]
    assert errors[1] * unit == pytest.approx(errors[0], rel=1e-3)


def test_replicate_selection_ignores_simulated_intercepts():
    model, design, y = create_count_example("negative binomial", 3, 1)
    fit = model.fit(Dataset(design, y))
    refits = replace(
        fit.select_datasets([0] * 20), mean=fit.mean * np.geomspace(1, 1000, 20)[:, None]
    )
    refits.parameters["theta"][10:] = 0.01
    assert model.select_conditional_replicates(fit, refits).tolist() == [True] * 10 + [False] * 10
