"""The frozen values that pass between stages, keyed by photo ids that never change.

Photo → Preview → Pair → Alignment → Composition → Picture → file
"""
