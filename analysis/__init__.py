"""SQL views and tables over run folders. `open_runs` gives them to a notebook, as DuckDB views and polars frames."""

from studyseal.analysis.runs import Runs, open_runs

__all__ = ["Runs", "open_runs"]
