"""Facts: questions with their answers. Their reader is `data.facts`."""
