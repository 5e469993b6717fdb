"""A study's report.html."""

from qqcover.report.html.page import write_report

__all__ = ["write_report"]
