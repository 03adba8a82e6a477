"""Adaptive tests: their rules, the plan that all examinees share, and one examinee's progress."""
