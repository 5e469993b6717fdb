"""Find the truths of a fitted model's terms and variance components, for a built-in design.

The generating model is expressed in the fitted model's columns, by least squares on a few datasets.
A parameter has a truth only if the generating model determines it, and is otherwise NaN.
"""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from qqcover.catalogue.models import INTERCEPT, MODELS
from qqcover.dataset import Design, RandomTerm
from qqcover.models.mixed.fit import compute_covariance_parameters
from qqcover.models.model import Model
from qqcover.numerics.kernel import Array
from qqcover.study.config.specs import FormulaSpec, RandomEffectsSpec, ResponseSpec
from qqcover.study.generate.blocks import iterate_blocks
from qqcover.study.generate.distributions import Population
from qqcover.study.generate.formula_data import PROBE_COUNT, get_probes
from qqcover.study.generate.sources import DatasetSource
from qqcover.study.generate.truth import Truth

TOLERANCE = 1e-8  # the relative residual below which a column is a combination of others
SIGNIFICANT_DIGITS = 10  # of a coefficient of such a combination
ERROR_SD = "scale"  # the printed name of the residual standard deviation
# Under these links, omitting an independent covariate leaves the other slopes unchanged.
COLLAPSIBLE_LINKS = "identity", "log"


@dataclass(frozen=True)
class ModelComparison:
    """The generating and the fitted design of the same few datasets of `source`."""

    source: DatasetSource
    true_designs: list[Design]
    fitted_designs: list[Design]
    term_names: tuple[str, ...]  # of the fitted designs
    has_true_response: bool  # whether the fitted response is the generated one, untransformed

    @property
    def has_true_mean(self) -> bool:
        """Whether the fitted terms can represent the generating linear predictor."""
        coefficients = np.array(self.source.spec.coefficients)
        lacks_term = np.isnan(self._term_map[0, coefficients != 0]).any()
        lacks_product = any(column is None for column in self._product_maps)
        return self._offset_map is not None and not (lacks_term or lacks_product)

    @property
    def has_true_covariance(self) -> bool:
        """Whether the fitted random terms can represent the generating random effects."""
        return self._covariance_roots is not None

    def compute_term_truths(self, coefficients: Truth, link: str) -> dict[str, Truth]:
        """Return the truth of each fitted term, given the generating `coefficients` under `link`.

        If the fit lacks a generating term, the others keep their coefficients, so that confounding
        shows as bias. The intercept, and terms that share a variable with it, have no truth.
        """
        regression = self.source.regression
        assert regression
        if self._offset_map is None:
            return {}
        is_dropped = np.isnan(self._term_map[0])
        weights = np.nan_to_num(self._term_map)
        values = np.where(weights != 0, weights * coefficients.value, 0).sum(axis=1)
        errors = np.abs(weights) @ np.broadcast_to(coefficients.error, len(is_dropped))
        values += self._offset_map
        values[np.isnan(coefficients.value).all() | ~np.isfinite(values)] = np.nan
        # Without a formula, `omitted` leaves the truths of the design's terms unchanged too.
        is_added = ~weights.any(axis=1)
        for (product, value), column in zip(
            self.source.spec.omitted, self._product_maps, strict=True
        ):
            if column is not None and link == regression.link.name:
                values += value * column
            else:
                values[is_added & self._find_related_terms([term for term, _ in product])] = np.nan
        for index in np.flatnonzero(is_dropped & (coefficients.value != 0)):
            values[self._find_related_terms([regression.terms[index]])] = np.nan
            values[self._constant_terms] = np.nan
            if regression.terms[index] == INTERCEPT:
                values[:] = np.nan
            elif link not in COLLAPSIBLE_LINKS:
                values[values != 0] = np.nan
        return {
            name: Truth(np.array(value), error)
            for name, value, error in zip(self.term_names, values, errors, strict=True)
        }

    def compute_variance_truths(self, model: Model, family: str) -> dict[str, Truth]:
        """Return the truths of the variance components, if `model` includes the generating one.

        `model` is the model of `family` without random effects. Distributions may be non-normal.
        """
        spec = self.source.spec
        regression = self.source.regression
        assert regression
        distribution = spec.distribution
        roots = self._covariance_roots
        if roots is None or not self.has_true_mean or spec.x_error or spec.spread:
            return {}
        if spec.dependence:
            return {}
        if model.link.name != regression.link.name:
            return {}
        values = {}
        if isinstance(distribution, ResponseSpec):
            families = family, *model.nested_distributions
            if distribution.family not in families or distribution.zero_inflation:
                return {}
        elif model.response_parameters is not None or not self.has_unit_weights:
            return {}
        elif not distribution.calls:
            values[ERROR_SD] = np.sqrt(Population(distribution).variance)
        for term, root in zip(self.fitted_designs[0].random_terms, roots, strict=True):
            parameters = compute_covariance_parameters(term, root[None])
            # A correlation is undefined if either effect has no variance.
            has_variance = root.any(axis=1)
            pairs = np.outer(has_variance, has_variance)[np.triu_indices(len(root), 1)]
            is_defined = [*[True] * len(root), *pairs]
            for (name, value), keeps in zip(parameters.items(), is_defined, strict=True):
                values[name] = _round_digits(value)[0] if keeps else np.nan
        return {name: Truth(np.array(value)) for name, value in values.items()}

    @property
    def has_unit_weights(self) -> bool:
        """Whether the fit is unweighted."""
        return all((design.weights == 1).all() for design in self.fitted_designs)

    @property
    def has_true_weights(self) -> bool:
        """Whether the fit's weights and dispersion terms can give the errors' variances."""
        regression = self.source.regression
        assert regression
        columns = dict(zip(regression.terms, self._true_matrix.T, strict=True))
        if any(
            term not in columns for product, _ in self.source.spec.spread for term, _ in product
        ):
            return False
        weights = np.concatenate([design.weights for design in self.fitted_designs])
        variances = weights * regression.compute_error_scale(columns) ** 2
        if "dispersion" in self.fitted_designs[0].parameter_terms:
            terms = np.hstack(
                [x.parameter_terms["dispersion"].values[0] for x in self.fitted_designs]
            )
            log_variances = np.log(variances).ravel()
            variances = np.exp(log_variances - np.linalg.lstsq(terms.T, log_variances)[0] @ terms)
        return bool(np.ptp(variances) <= TOLERANCE * variances.max())

    @cached_property
    def _fitted_matrix(self) -> Array:
        return _stack_rows([design.terms for design in self.fitted_designs])

    @cached_property
    def _true_matrix(self) -> Array:
        return _stack_rows([design.terms for design in self.true_designs])

    @cached_property
    def _term_map(self) -> Array:
        """Each generating term in the fitted ones, (fitted_k, true_k). A missing term is NaN."""
        missing = np.full(len(self.term_names), np.nan)
        columns = (_express_column(self._fitted_matrix, column) for column in self._true_matrix.T)
        return np.column_stack([missing if column is None else column for column in columns])

    @cached_property
    def _product_maps(self) -> list[Array | None]:
        """Each product under `omitted` in the fitted terms, or None if they do not span it."""
        assert self.source.regression
        columns = dict(zip(self.source.regression.terms, self._true_matrix.T, strict=True))
        maps: list[Array | None] = []
        for product, _ in self.source.spec.omitted:
            if all(term in columns for term, _ in product):
                values = np.prod([columns[term] ** power for term, power in product], axis=0)
                maps.append(_express_column(self._fitted_matrix, values))
            else:  # It has an unobserved covariate.
                maps.append(None)
        return maps

    @cached_property
    def _offset_map(self) -> Array | None:
        """The coefficients that cancel the offset, or None if none do or the response differs."""
        if not self.has_true_response:
            return None
        offset = np.concatenate([design.offset for design in self.fitted_designs])
        return _express_column(self._fitted_matrix, -offset)

    @cached_property
    def _constant_terms(self) -> np.ndarray:
        """A mask of the fitted terms that make up the intercept."""
        return self._term_map[:, 0] != 0

    def _find_related_terms(self, true_terms: list[str]) -> np.ndarray:
        """Return a mask of the fitted terms that share a variable with any of `true_terms`."""
        assert self.source.spec.design
        names = {name for term in true_terms for name in term.split(":")}
        for factor, dummies in self.source.spec.design.factors:
            if names.intersection(dummies):
                names.update([factor, *dummies])
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)", re.IGNORECASE)
        return np.array([bool(pattern.search(name)) for name in self.term_names])

    @cached_property
    def _covariance_roots(self) -> list[Array] | None:
        """A square root of each fitted term's true covariance, or None if there is no such set."""
        terms = self.fitted_designs[0].random_terms
        roots = [np.zeros((len(term.names), 0)) for term in terms]
        for index, effects in enumerate(self.source.spec.random_effects):
            true_term = self.true_designs[0].random_terms[index]
            true_root = _compute_covariance_root(effects, len(true_term.names))
            if not true_root.any():
                continue
            matches = [i for i, term in enumerate(terms) if _has_same_groups(term, true_term)]
            if not matches:
                return None
            fitted = np.hstack([_stack_effects(self.fitted_designs, i) for i in matches])
            columns = []
            for true_column in (_stack_effects(self.true_designs, index) @ true_root).T:
                if (column := _express_column(fitted, true_column)) is None:
                    return None
                columns.append(column)
            sizes = [len(terms[i].names) for i in matches]
            blocks = np.split(np.column_stack(columns), np.cumsum(sizes)[:-1])
            for position, (i, block) in enumerate(zip(matches, blocks, strict=True)):
                if any(np.abs(block @ other.T).max() > TOLERANCE for other in blocks[:position]):
                    return None  # The fit assumes that these effects are uncorrelated.
                roots[i] = np.hstack([roots[i], block])
        return roots


@lru_cache(maxsize=64)
def compare_models(source: DatasetSource, formula: FormulaSpec | None) -> ModelComparison:
    """Compare the design of `source` with that of `formula`, or with itself if that is None."""
    assert source.regression
    if formula is None:
        block = source.get_block(next(iterate_blocks(0, 1, source.spec.block_size)))
        indices = range(min(PROBE_COUNT, len(block.datasets)))
        designs = [block.design.select_dataset(index) for index in indices]
        return ModelComparison(source, designs, designs, source.regression.terms, True)
    block, data = get_probes(source, formula)
    term_names = max((batch.term_names for batch in data.batches), key=len)
    batches = [batch for batch in data.batches if batch.term_names == term_names]
    true_designs = [
        block.design.select_dataset(batch.block.datasets.start).select_rows(
            batch.block.design.input_positions
        )
        for batch in batches
    ]
    fitted_designs = [batch.block.design for batch in batches]
    is_untransformed = has_true_response(source, formula)
    return ModelComparison(source, true_designs, fitted_designs, term_names, is_untransformed)


def has_true_response(source: DatasetSource, formula: FormulaSpec) -> bool:
    """Return whether the response of `formula`, with any trials, is the one `source` generates."""
    block, data = get_probes(source, formula)
    has_trials = MODELS[formula.family].load().has_trials
    for batch in data.batches:
        design = batch.block.design
        rows = design.input_positions
        if not np.array_equal(batch.block.y[0], block.observed[batch.block.datasets.start, rows]):
            return False
        if has_trials and not np.array_equal(design.trials, block.design.trials[rows]):
            return False
    return True


def _stack_rows(matrices: list[Array]) -> Array:
    """Stack `matrices`, each of shape (1, column_count, n), to (row_count, column_count)."""
    return np.vstack([matrix[0].T for matrix in matrices])


def _stack_effects(designs: list[Design], term_index: int) -> Array:
    return _stack_rows([design.random_terms[term_index].values for design in designs])


def _express_column(matrix: Array, column: Array) -> Array | None:
    """Return the coefficients with which `matrix` reproduces `column`, or None if none do."""
    norms = np.linalg.norm(matrix, axis=0)
    coefficients = np.linalg.lstsq(matrix / norms, column)[0]
    tolerance = TOLERANCE * np.linalg.norm(column)
    if not np.linalg.norm(matrix / norms @ coefficients - column) <= tolerance:
        return None
    coefficients[np.abs(coefficients) <= tolerance] = 0
    return _round_digits(coefficients / norms)


def _round_digits(values: Array) -> Array:
    return np.array([float(f"{value:.{SIGNIFICANT_DIGITS}g}") for value in values])


def _compute_covariance_root(effects: RandomEffectsSpec, effect_count: int) -> Array:
    """Return R such that R @ R.T is the covariance of an intercept and its slopes."""
    correlations = np.full((effect_count, effect_count), float(effects.correlation))
    np.fill_diagonal(correlations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    sds = np.array([effects.sd, *[effects.slope_sd] * (effect_count - 1)])
    return sds[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0))


def _has_same_groups(term: RandomTerm, other: RandomTerm) -> bool:
    """Return whether `term` and `other` partition the rows in the same way."""
    pair_count = np.unique([term.codes, other.codes], axis=1).shape[1]
    return pair_count == len(term.labels) == len(other.labels)
