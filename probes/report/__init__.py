"""Present a scan's results. Everything here reads results, never a model."""

from probes.report.csv_table import components_csv
from probes.report.page import render_page
from probes.report.terminal import print_summary

__all__ = ["components_csv", "print_summary", "render_page"]
