"""The options, and the frozen records that pass between the stages.

Source → View → ViewGraph → Alignment → Plan → render(plan, box) → Sink
"""
