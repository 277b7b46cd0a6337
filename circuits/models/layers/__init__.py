"""A transformer as plain functions of its weights."""
