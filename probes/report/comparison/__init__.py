"""A comparison of several models: its words, tables, figures and page."""
