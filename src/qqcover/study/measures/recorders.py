"""Create the recorder that computes and accumulates the measure of a spec."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from qqcover.study.config import specs
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.analyses import ChoiceAnalysis, DirectionAnalysis, ModelAnalysis
from qqcover.study.measures.bands import BandRecorder
from qqcover.study.measures.checks import CheckRecorder
from qqcover.study.measures.lines import LineRecorder
from qqcover.study.measures.method_analyses import MethodAnalysis, UserMethodAnalysis
from qqcover.study.measures.rejections import DatasetLayout, PerGroupRecorder, RejectionRecorder
from qqcover.study.measures.tests import (
    NormalityTestRecorder,
    UserStatisticRecorder,
    UserTestRecorder,
)
lazy from qqcover.study.measures.formulas import (
    FormulaMethodAnalysis,
    FormulaModelAnalysis,
    FormulaRejectionRecorder,
)


class Recorder(Protocol):
    """The methods with which a task computes one measure."""

    def record(self, block: DatasetBlock, subset: slice, accumulator: Accumulator, /) -> None:
        """Add the results for the datasets of `block` in `subset` to `accumulator`."""

    def get_rows(self, block: DatasetBlock, subset: slice, /) -> dict[str, np.ndarray]:
        """Return each dataset's results as columns, reusing what `record` has just computed."""

    def get_error(self, block: DatasetBlock, index: int, /) -> str | None:
        """Return the error message for the dataset at `index` in `block`, if there is one."""


@lru_cache(maxsize=512)
def get_recorder(spec: specs.Spec) -> Any:
    """Return the `Recorder` for `spec`. It is cached, so that its simulations are reused."""
    match spec:
        case specs.RejectionSpec(formula=specs.FormulaSpec() as formula):
            return FormulaRejectionRecorder(spec, formula, create_rejection_recorder)
        case specs.ModelSpec(formula=specs.FormulaSpec() as formula):
            return FormulaModelAnalysis(spec, formula)
        case specs.MethodSpec(formula=specs.FormulaSpec() as formula):
            return FormulaMethodAnalysis(spec, formula)
        case specs.PerGroupSpec():
            return PerGroupRecorder(spec, [get_recorder(group) for group in spec.groups])
        case specs.RejectionSpec():
            return create_rejection_recorder(spec, DatasetLayout.from_spec(spec))
        case specs.LineSpec():
            return LineRecorder(spec, get_recorder)
        case specs.ModelSpec():
            return ModelAnalysis(spec)
        case specs.DirectionSpec():
            return DirectionAnalysis(spec)
        case specs.MethodSpec(method=specs.UserCall() as call):
            return UserMethodAnalysis(spec, call)
        case specs.MethodSpec():
            return MethodAnalysis(spec)
        case specs.ChoiceSpec():
            passed = get_recorder(spec.passed) if spec.passed else None
            failed = get_recorder(spec.failed) if spec.failed else None
            return ChoiceAnalysis(spec, get_recorder(spec.by), passed, failed)
    raise TypeError(spec)


def create_rejection_recorder(
    spec: specs.RejectionSpec, layout: DatasetLayout
) -> RejectionRecorder:
    """Return the recorder of the band, test or check `spec`, for datasets with `layout`."""
    match spec:
        case specs.BandSpec():
            return BandRecorder(spec, layout)
        case specs.TestSpec(test=specs.UserCall() as call):
            return UserTestRecorder(spec, call, layout)
        case specs.TestSpec():
            return NormalityTestRecorder(spec, layout)
        case specs.StatisticSpec():
            return UserStatisticRecorder(spec, layout)
        case specs.CheckSpec():
            return CheckRecorder(spec, layout)
    raise TypeError(spec)
