"""The order of the stages, written once, and what Python users get back."""
