"""The models that are trained or built here, and their quick forward passes."""
