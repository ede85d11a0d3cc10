"""Any task of lm-evaluation-harness, which is an optional extra."""
