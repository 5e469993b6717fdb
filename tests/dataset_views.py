"""The parts of a `Dataset` in forms that tests can compare with their inputs."""

import pandas as pd

from qqcover.report.notes import format_note


def get_terms(dataset):
    return pd.DataFrame(dataset.design.terms[0].T, columns=list(dataset.metadata.term_names))


def get_labels(factor):
    return [factor.labels[code] for code in factor.codes]


def format_notes(dataset):
    return " ".join(map(format_note, dataset.metadata.notes))
