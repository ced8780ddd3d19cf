"""The run as plain tables and chart data, for views and for people."""
