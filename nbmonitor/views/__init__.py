"""Drawing a recording: the dashboard, the widget, the snapshot and text."""
