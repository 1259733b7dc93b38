"""A study of one dataset: cross-validation, held-out results, comparisons and audits."""
