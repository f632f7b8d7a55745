"""What a study consists of: its file, its runs and its folder."""

from sb3_double.study.plan.study_file import Plan, make_plan, read_plan

__all__ = ["Plan", "make_plan", "read_plan"]
