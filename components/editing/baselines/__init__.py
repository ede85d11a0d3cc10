"""The baselines that Cortex is compared with, each written from its paper."""
