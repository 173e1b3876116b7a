from .card import card_html, card_text
from .causes import diagnosis_html
from .figure import difference_figure, graph_figure, sweep_figure
from .page import save_graph_page
from .report.modes import modes_html, save_modes_report
from .report.page import save_report
from .report.tables import comparison_html
from .searches import found_html, save_search_page
from .terminal import open_stream
from .trace_table import intervention_html, trace_html
from .values import values_figure

__all__ = [
    "card_html",
    "card_text",
    "comparison_html",
    "diagnosis_html",
    "difference_figure",
    "found_html",
    "graph_figure",
    "intervention_html",
    "modes_html",
    "open_stream",
    "save_graph_page",
    "save_modes_report",
    "save_report",
    "save_search_page",
    "sweep_figure",
    "trace_html",
    "values_figure",
]
