from .trace_table import trace_html
from .figure import graph_figure
from .page import save_graph_page
from .figure import difference_figure
from .report.page import save_report
from .trace_table import intervention_html
from .terminal import open_stream
from .card import card_html
from .values import values_figure
from .report.tables import comparison_html

__all__ = ['card_html', 'comparison_html', 'difference_figure', 'graph_figure', 'intervention_html', 'open_stream', 'save_graph_page', 'save_report', 'trace_html', 'values_figure']
