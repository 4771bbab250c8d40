"""Life inside IPython: its cells, its settings and its outputs."""
